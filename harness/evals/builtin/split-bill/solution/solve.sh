set -e
cat >bill.py <<'EOF'
def split(cents, weights):
    if not sum(weights):
        raise ValueError("the weights add up to zero")
    if cents < 0:
        return [-share for share in split(-cents, weights)]
    shares, lost = map(list, zip(*(divmod(cents * weight, sum(weights)) for weight in weights)))
    for index in sorted(range(len(shares)), key=lambda index: -lost[index])[: cents - sum(shares)]:
        shares[index] += 1
    return shares
EOF
