name: children
source:
  table: child_full
output:
  - uses: redis.write
    with:
      data_type: sorted_set
      key:
        language: jmespath
        expression: concat(['parent:', parent_id, ':children'])
      args:
        member: id
        score: qty
