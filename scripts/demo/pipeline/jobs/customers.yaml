name: customers
source:
  table: customers
transform:
  - uses: add_field
    with:
      field: label
      language: sql
      expression: name || ' (' || UPPER(country) || ')'
output:
  - uses: redis.write
    with:
      key:
        language: jmespath
        expression: concat(['customer:', email])
      mapping: [id, label]
