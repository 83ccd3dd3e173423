observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
from bill import split

for case in [(100, [1, 1, 1]), (-100, [1, 1, 1]), (5, [3, 7]), (2, [0, 1, 1, 1]), (11, [1, 2, 4]), (0, [2, 3]),
             (10**20 + 1, [1, 2]), (5, [0, 0]), (5, [])]:
    try:
        print(case, split(*case))
    except ValueError:
        print(case, "refused")
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 560ed3a9432af3b974ffbafa898f1bbc ]
