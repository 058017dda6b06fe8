name: orders
source:
  table: orders
output:
  - uses: redis.write
    with:
      data_type: json
      on_update: merge
