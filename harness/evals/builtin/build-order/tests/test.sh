observe() {
for rules in 'app: ui core\nui: core\n\ndocs:' 'a: z\nb:\na: c c\nd: b' 'ok:\na: b\nb: c\nc: a' 'a: a' ''; do
    printf "$rules\n" | python3 order.py
    echo "status $?"
done
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 9b42b779e11f5d759ceac856b2cfd5b1 ]
