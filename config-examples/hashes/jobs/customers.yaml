# A job gives one table a key and fields of your choice.
name: customers
source:
  table: customers
output:
  - uses: redis.write
    with:
      data_type: hash
      key:
        language: jmespath
        expression: concat(['customer:', id])
      mapping: # columns that are not listed stay out of Redis
        - name
        - email_address: email
