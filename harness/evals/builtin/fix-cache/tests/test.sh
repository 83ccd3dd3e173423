observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
import random
from cache import Cache

draw, now = random.Random(8).random, 0
cache = Cache(3, 10, lambda: now)
for step in range(600):
    now += int(draw() * 2.5)
    key = int(draw() * 5)
    if draw() < 0.45:
        cache.put(key, step % 4)
    else:
        print(cache.get(key, "-"), end="")
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 81c8e276b130457e6cb96eacf7a840ec ]
