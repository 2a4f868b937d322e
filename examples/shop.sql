-- A small shop in SQLite, made of generated rows.
BEGIN;

CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    email TEXT NOT NULL UNIQUE,
    country TEXT NOT NULL,
    created_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
);

CREATE TABLE products (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    price_cents INTEGER NOT NULL CHECK (price_cents > 0)
);

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    status TEXT NOT NULL DEFAULT 'new',
    placed_on DATE NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer_id);

CREATE TABLE order_items (
    order_id INTEGER NOT NULL REFERENCES orders (id),
    product_id INTEGER NOT NULL REFERENCES products (id),
    quantity INTEGER NOT NULL,
    price_cents INTEGER NOT NULL,
    PRIMARY KEY (order_id, product_id)
);

CREATE TEMP TABLE numbers AS
WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 2000) SELECT n FROM counted;

INSERT INTO customers
SELECT n, 'customer' || n || '@example.com', substr('DEESFRMXUS', n % 5 * 2 + 1, 2), datetime('2025-01-01', n || ' hours')
FROM numbers WHERE n <= 500;

INSERT INTO products SELECT n, 'Product ' || n, 199 + n * 150 FROM numbers WHERE n <= 40;

INSERT INTO orders
SELECT n, n * 7 % 500 + 1, CASE n % 10 WHEN 0 THEN 'cancelled' ELSE 'paid' END, date('2026-01-01', (n % 365) || ' days')
FROM numbers;

INSERT INTO order_items
SELECT o.id, p.id, (o.id + p.id) % 3 + 1, p.price_cents FROM orders o JOIN products p ON (o.id + p.id) % 16 = 0;

COMMIT;
