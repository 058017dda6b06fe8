CREATE TABLE customers (id integer PRIMARY KEY, email text NOT NULL UNIQUE, name text, password_hash text);
CREATE TABLE products (id integer PRIMARY KEY, title text NOT NULL, price numeric(8, 2));

-- jobs/customers.yaml makes its key from a column outside the primary key.
ALTER TABLE customers REPLICA IDENTITY FULL;

INSERT INTO customers VALUES (1, 'buying@acme.example', 'Acme', 'not for the cache');
INSERT INTO products VALUES (1, 'Kettle', 24.50), (2, 'Teapot', 18.00);
