CREATE TABLE customers (id integer PRIMARY KEY, email text NOT NULL, name text, country text);
CREATE TABLE products (id integer PRIMARY KEY, title text NOT NULL, price numeric(8, 2));
CREATE TABLE orders (id integer PRIMARY KEY, customer_id integer REFERENCES customers, status text);
CREATE TABLE order_lines (
    id integer PRIMARY KEY,
    order_id integer REFERENCES orders,
    product_id integer REFERENCES products,
    quantity integer
);

-- Their jobs need old values from outside the primary key.
ALTER TABLE customers REPLICA IDENTITY FULL;
ALTER TABLE order_lines REPLICA IDENTITY FULL;

INSERT INTO customers VALUES (1, 'buying@acme.example', 'Acme', 'fr');
INSERT INTO products VALUES (1, 'Kettle', 24.50), (2, 'Teapot', 18.00);
INSERT INTO orders VALUES (1, 1, 'new');
INSERT INTO order_lines VALUES (10, 1, 1, 2);
