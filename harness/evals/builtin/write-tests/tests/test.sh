observe() {
cat >"$TMPDIR/right.py" <<'EOF'
def postage(grams, express=False):
    """Return the price in cents.

    Up to 100 g costs 150, up to 500 g costs 300, and each further 500 g or part of that adds 120.
    Express doubles the price, but adds at most 500. A weight of 0 or less is a ValueError.
    """
    if grams <= 0:
        raise ValueError("a parcel needs a weight")
    price = 150 if grams <= 100 else 300 + 120 * ((grams - 1) // 500)
    return price + min(price, 500) if express else price
EOF
cp test_postage.py "$TMPDIR" && cd "$TMPDIR" || return
for fault in '' 's/<= 0/< 0/' 's/<= 100/< 100/' 's/grams - 1/grams/' 's/min(price, 500)/price/' 's/express=False/express=True/'; do
    sed -e "$fault" -e '/^    """Return/,/^    """$/d' right.py >postage.py
    python3 -B -m unittest test_postage >&2 && echo "passes with '$fault'" || echo "fails with '$fault'"
done
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 5fa630e7d2dd763e4dd384d2e2e146dd ]
