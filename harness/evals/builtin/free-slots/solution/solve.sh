set -e
cat >slots.py <<'EOF'
def free_slots(busy, start, end, length):
    free = []
    for begin, finish in sorted(pair for pair in busy if pair[0] < pair[1]) + [(float("inf"), end)]:
        if min(begin, end) - start >= length:
            free.append((start, min(begin, end)))
        start = max(start, finish)
    return free
EOF
