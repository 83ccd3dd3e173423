observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
from duration import parse_duration

for text in ["90s", "1h30m", " 2d  4H ", "1d1h1m1s", "0m", "007s", "", " ", "5", "m", "1m1h", "1h1h", "1 h", "1.5h",
             "-1s", "1w", "1hx", "\u0663s"]:
    try:
        print(ascii(text), repr(parse_duration(text)))
    except ValueError:
        print(ascii(text), "refused")
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = bf2afbee7c56acbf007c6e4c53aacc77 ]
