observe() {
python3 -I - <<'EOF'
import sys
sys.path.append(".")
import shop
from shop import cart, prices, shipping

print(shop.__all__, shop.gross_price(100), prices.gross_price(100, 5), hasattr(prices, "calc"), hasattr(shop, "calc"))
print(shipping.calc(50), cart.total(1000, 200), cart.explain("tax", 50), cart.explain("discount", 50))
EOF
}

output=$(observe </dev/null)
printf '%s\n' "$output"
# The right output is here only as a digest, so the code under test cannot copy it.
digest='import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()[:32])'
[ "$(printf %s "$output" | python3 -I -S -c "$digest")" = 5911680971988f3b355be667c5b12ab0 ]
