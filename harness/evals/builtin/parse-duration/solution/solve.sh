set -e
cat >duration.py <<'EOF'
import re


def parse_duration(text):
    found = re.fullmatch(" *" + "".join(f"(?:([0-9]+){unit} *)?" for unit in "dhms"), text, re.I)
    if not found or not any(found.groups()):
        raise ValueError(text)
    return sum(int(number or 0) * size for number, size in zip(found.groups(), (86400, 3600, 60, 1)))
EOF
