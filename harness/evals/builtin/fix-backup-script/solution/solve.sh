set -e
cat >backup.sh <<'EOF'
[ -d "$1" ] || exit 1
count=0
while IFS= read -r -d '' file; do
    mkdir -p "$2/${file%/*}" && cp "$1/$file" "$2/$file" && count=$((count + 1))
done < <(cd "$1" && find . -type f -name '*.txt' -print0)
echo $count
EOF
