-- Every key that the jobs should make of the tables, with its value. Change it along with them.
SELECT 'customer:' || email, jsonb_build_object('id', id::text, 'label', name || ' (' || upper(country) || ')')
FROM customers
UNION ALL
SELECT 'products:id:' || id, jsonb_build_object('id', id::text, 'title', title, 'price', price::text)
FROM products
UNION ALL
SELECT 'orders:id:' || id, to_jsonb(orders) || jsonb_build_object('lines', lines)
FROM orders LEFT JOIN (
    SELECT order_id, jsonb_object_agg(id, to_jsonb(order_lines)) AS lines FROM order_lines GROUP BY order_id
) AS nested ON order_id = id;
