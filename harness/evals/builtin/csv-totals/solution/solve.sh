set -e
python3 -I - <<'EOF'
import collections, csv, decimal
with open("orders.csv", newline="") as file:
    latest = {row["order"]: row for row in sorted(csv.DictReader(file), key=lambda row: int(row["revision"]))}
totals = collections.Counter()
for row in latest.values():
    if row["status"].lower() != "cancelled":
        totals[row["customer"]] += decimal.Decimal(row["amount"].strip("$").replace(",", ""))
with open("answer.txt", "w") as file:
    print("%s;%s" % totals.most_common(1)[0], file=file)
EOF
