name: order-lines
source:
  table: order_lines
output:
  - uses: redis.write
    with:
      data_type: json
      on_update: merge
      nest:
        parent:
          table: orders
        parent_key: id
        child_key: order_id
        nesting_key: id
        path: $.lines
        structure: map
