observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
from paging import page, page_count

print([page_count(total, 3) for total in range(8)])
for total, number in [(7, 1), (7, 3), (7, 4), (6, 2), (6, 3), (0, 1), (5, 0), (5, -1)]:
    try:
        print(total, number, page(list(range(total)), number, 3))
    except ValueError:
        print(total, number, "refused")
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 8fbd74dce58af6526c865d05249892ff ]
