set -e
cat >paging.py <<'EOF'
def page_count(total, size):
    return max(1, -(-total // size))


def page(items, number, size):
    if not 1 <= number <= page_count(len(items), size):
        raise ValueError(f"no page {number}")
    return items[(number - 1) * size : number * size]
EOF
