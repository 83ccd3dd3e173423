set -e
cat >order.py <<'EOF'
import sys

needs, order = {}, []
for line in filter(str.strip, sys.stdin):
    target, _, names = line.partition(":")
    needs.setdefault(target.strip(), set()).update(names.split())
    for name in names.split():
        needs.setdefault(name, set())
while needs:
    ready = [name for name in needs if not needs[name] & needs.keys()]
    if not ready:
        sys.exit(3)
    order.append(min(ready))
    del needs[min(ready)]
for name in order:
    print(name)
EOF
