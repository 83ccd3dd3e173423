CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL); -- Two may have the same name.
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer INTEGER NOT NULL REFERENCES customers,
    placed TEXT NOT NULL, -- Such as 2024-05-17 09:30:00
    cents INTEGER NOT NULL
);
CREATE TABLE refunds (order_id INTEGER NOT NULL REFERENCES orders, cents INTEGER NOT NULL);
