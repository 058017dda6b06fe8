# Both pipelines run these. The tables `items` and `marks` have no job, and become hashes.
- source: {table: accounts}
  output:
    - uses: redis.write
      with:
        key: {language: jmespath, expression: "concat(['account:', email])"}
- source: {table: orders}
  output:
    - uses: redis.write
      with: {data_type: json, on_update: merge}
- source: {table: order_lines}
  output:
    - uses: redis.write
      with:
        data_type: json
        on_update: merge
        nest: {parent: {table: orders}, parent_key: id, child_key: order_id, nesting_key: id, path: $.lines}
- source: {table: players}
  output:
    - uses: redis.write
      with:
        data_type: set
        key: {language: jmespath, expression: "concat(['team:', team])"}
        args: {member: id}
    - uses: redis.write # several rows share each member
      with:
        data_type: set
        key: {language: jmespath, expression: "concat(['shirts:', team])"}
        args: {member: shirt}
