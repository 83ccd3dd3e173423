observe() {
python3 -I - <<'EOF'
import sqlite3
database = sqlite3.connect(":memory:")
database.executescript("""
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, placed TEXT, cents INTEGER);
    CREATE TABLE refunds (order_id INTEGER, cents INTEGER);
    INSERT INTO customers VALUES (1, 'Lee'), (2, 'Eze'), (3, 'Lee'), (4, 'Dahl'), (5, 'Abara');
    INSERT INTO orders VALUES (1, 1, '2024-01-01 00:00:00', 500), (2, 1, '2024-12-31 18:00:00', 500),
        (3, 2, '2023-12-31 23:59:59', 900), (4, 3, '2024-06-01 10:00:00', 2000), (5, 3, '2025-01-01 00:00:00', 70),
        (6, 4, '2024-03-03 12:00:00', 300);
    INSERT INTO refunds VALUES (4, 100), (4, 100), (3, 50), (6, 300), (5, 70);
""")
print(database.execute(open("report.sql").read()).fetchall())
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = cab5adbdef38dbfe2b262f159cb3e429 ]
