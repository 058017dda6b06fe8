# When an address changes, the key moves. Finding the old key needs REPLICA IDENTITY FULL.
name: customers
source:
  table: customers
output:
  - uses: redis.write
    with:
      key:
        language: jmespath
        expression: concat(['customer:', email])
