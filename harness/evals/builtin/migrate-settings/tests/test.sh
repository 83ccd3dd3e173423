observe() {
python3 -I - <<'EOF'
import json, os
print(json.dumps(json.load(open("settings.json")), sort_keys=True), os.path.exists("settings.ini"))
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 58133d23ec01f6419dcebf615a681ef3 ]
