observe() {
printf '%s\n' 1.10.0 1.0.0+b 1.9.0 1.0.0-rc.1 1.0.0-beta.11 1.0.0+a-1 1.0.0-beta.2 1.0.0-alpha.x 1.0.0-alpha \
    1.0.0-alpha.1 1.0.0-Z 1.0.0-9 1.0.0-10 1.0.0-1a 1.0.0-a-b 0.9.12 1.0.0 | python3 versions.py
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 6d5a272a4b5874e8b474507811f549ed ]
