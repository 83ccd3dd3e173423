observe() {
tr -d '[:space:]' <answer.txt
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 16badfc6202cb3f8889e0f2779b19218 ]
