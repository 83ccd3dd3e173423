observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
from slots import free_slots

for busy in [[], [(0, 999)], [(50, 60), (20, 30)], [(20, 80), (30, 40)], [(0, 15), (95, 200)], [(50, 50)],
             [(20, 30), (30, 40), (49, 90)], [(150, 160), (0, 5)]]:
    print(free_slots(busy, 10, 100, 10), busy)
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = a481acce6feb8a351f80739308ba4223 ]
