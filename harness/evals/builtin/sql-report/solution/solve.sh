set -e
cat >report.sql <<'EOF'
SELECT name, count(orders.id),
    coalesce(sum(cents - (SELECT coalesce(sum(r.cents), 0) FROM refunds r WHERE order_id = orders.id)), 0) AS net
FROM customers LEFT JOIN orders ON customer = customers.id AND placed LIKE '2024-%'
GROUP BY customers.id ORDER BY net DESC, name;
EOF
