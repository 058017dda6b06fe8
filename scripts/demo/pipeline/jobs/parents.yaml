name: parents
source:
  table: parent
transform:
  - uses: add_field
    with:
      field: label
      language: sql
      expression: UPPER(name) || '-' || id
output:
  - uses: redis.write
    with:
      key:
        language: jmespath
        expression: concat(['parent:', id])
      expire: 3600
