set -e
python3 -I - <<'EOF'
import datetime, gzip, os, random
draw = random.Random(5).random
now = datetime.datetime.fromisoformat("2025-03-01T12:00:00-05:00")
paths = ["/", "/checkout", "/checkout?step=2", "/checkout/help", "/cart?next=/checkout"]
os.mkdir("logs")
for name in ["access.log.2.gz", "access.log.1", "access.log"]:
    with (gzip.open if name.endswith(".gz") else open)(f"logs/{name}", "wt") as file:
        for _ in range(900):
            now += datetime.timedelta(seconds=int(draw() * 100))
            status = [200, 200, 302, 404, 500, 503][int(draw() * 6)]
            print(now.isoformat(), "GET", paths[int(draw() * 5)], status, 400 + int(draw() * 300), file=file)
EOF
