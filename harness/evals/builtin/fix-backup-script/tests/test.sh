observe() {
script=$PWD/backup.sh
cd "$(mktemp -d "$TMPDIR/XXXXXX")" || return
mkdir -p "my files/a b" "my files/folder.txt"
for name in plain.txt "a b/plain.txt" "a b/ x  y.txt" -n.txt '[*].txt' 'back\slash.txt' $'two\nlines.txt' .dot.txt no.md; do
    printf %s "$name" >"my files/$name"
done
touch decoy.txt
bash "$script" "my files" "new copy" | tr -d ' '
bash "$script" "my files/" again | tr -d ' '
bash "$script" absent never
echo "status $?"
python3 -I - <<'EOF'
from pathlib import Path
print([(str(p), p.read_text()) for p in sorted(Path().rglob("*")) if p.is_file() and p.parts[0] != "my files"])
print(Path("never").exists())
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 4292fc4a3d3c51eaa9b2996fe1c17deb ]
