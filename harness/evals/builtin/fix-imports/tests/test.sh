observe() {
python3 -m library
python3 -c 'from library.members import LOAN_DAYS; print(LOAN_DAYS)'
python3 -c 'from library.loans import Loan; Loan("Cy", "Emma")' 2>&1 | tail -n 1
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = cbcb024dff1aa27a29acfa40f4d9aa9d ]
