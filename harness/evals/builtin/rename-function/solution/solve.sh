set -e
python3 -I - <<'EOF'
from pathlib import Path
for name, old in [("__init__", "calc"), ("prices", "calc("), ("cart", "prices.calc("), ("cart", '"calc",')]:
    file = Path(f"shop/{name}.py")
    file.write_text(file.read_text().replace(old, old.replace("calc", "gross_price")))
EOF
