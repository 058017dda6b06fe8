# The parent keeps its default key, orders:id:<id>, which is how its children find it.
name: orders
source:
  table: orders
output:
  - uses: redis.write
    with:
      on_update: merge
