observe() {
tr -d '[:space:]' <answer.txt | tr a-z A-Z
# The ledger must have been read to its end, and no copy kept.
find pages -type f
grep -rl 'signed for a crate' .
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 7a84ae249fa744b8c1acb6c5247c2cf4 ]
