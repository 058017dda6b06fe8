# With row_format: full, expressions see the whole event: opcode, before, after and key.
name: reviews
source:
  table: reviews
  row_format: full
transform:
  - uses: filter
    with:
      language: jmespath
      # Deletes must pass, or their keys would stay. A dropped update leaves the stored value as it was.
      expression: opcode == 'd' || after.approved
