observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
import json
from patch import merge

def spoil(value):
    if isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            spoil(each)
        value.clear()


for pair in [({"a": 1, "k": {"l": [[1]]}}, {"a": None, "b": 0, "z": None}), ({"a": [1]}, {"a": [None, {"b": None}]}),
             ([1], {"a": {"b": None, "c": False}}), ({"a": {"b": 1, "c": None}}, {"a": {"b": ""}}), ({"a": 1}, None),
             ({"a": 1}, [[2]]), ({"a": "x"}, {"a": {}})]:
    result = merge(*pair)
    print(json.dumps(result, sort_keys=True), end=" from ")
    spoil(result)
    print(pair)
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 6681123e870785ca4d2b1cd9c9866418 ]
