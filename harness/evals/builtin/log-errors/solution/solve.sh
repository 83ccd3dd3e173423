set -e
python3 -I - <<'EOF'
import datetime, glob, gzip
count = 0
for name in glob.glob("logs/*"):
    for line in (gzip.open if name.endswith(".gz") else open)(name, "rt"):
        stamp, _, path, status, _ = line.split()
        day = datetime.datetime.fromisoformat(stamp).astimezone(datetime.timezone.utc).date()
        count += str(day) == "2025-03-02" and path.partition("?")[0] == "/checkout" and status[0] == "5"
with open("answer.txt", "w") as file:
    print(count, file=file)
EOF
