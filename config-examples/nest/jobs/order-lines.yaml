# Each line lands at $.lines.<id> in its order. Moving or deleting a line needs its old order_id,
# so in PostgreSQL: ALTER TABLE order_lines REPLICA IDENTITY FULL;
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
        parent_key: id # in orders
        child_key: order_id # in order_lines
        nesting_key: id # names the line within its order
        path: $.lines
        structure: map
