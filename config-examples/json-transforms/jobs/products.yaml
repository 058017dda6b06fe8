# Blocks run in order, and each sees the result of the one before.
name: products
source:
  table: products
transform:
  - uses: add_field
    with:
      fields:
        - field: price.amount # a dotted name makes a nested object
          language: sql
          expression: price_cents / 100.0
        - field: price.currency
          language: jmespath
          expression: upper(currency)
        - field: tags
          language: jmespath
          expression: split(tags)
  - uses: rename_field
    with:
      from_field: title
      to_field: name
  - uses: remove_field
    with:
      fields:
        - field: price_cents
        - field: currency
output:
  - uses: redis.write
    with:
      key:
        language: sql
        expression: "'product:' || id"
