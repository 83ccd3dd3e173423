set -e
python3 -I - <<'EOF'
import csv, random
draw = random.Random(4).random
names = ["Ito, Ken", "Ann Lee", "Dahl & Sons, Ltd", "Eze, Ada", "Mira Nair", "Gallo, Rosa"]
rows = [
    [order, revision, names[int(draw() * 6)], f"${int(draw() * 300000) / 100:,.2f}",
     ["paid", "paid", "shipped", "cancelled", "CANCELLED"][int(draw() * 5)]]
    for order in range(1000, 1400)
    for revision in [1, 2, 10][: 1 + int(draw() * 3)]
]
with open("orders.csv", "w", newline="") as file:
    header = ["order", "revision", "customer", "amount", "status"]
    csv.writer(file).writerows([header, *sorted(rows, key=lambda _: draw())])
EOF
