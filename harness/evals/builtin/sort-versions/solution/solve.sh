set -e
cat >versions.py <<'EOF'
import sys


def precedence(version):
    core, _, early = version.partition("+")[0].partition("-")
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in early.split(".")]
    return [int(number) for number in core.split(".")], not early, parts


for version in sorted(sys.stdin.read().split(), key=precedence):
    print(version)
EOF
