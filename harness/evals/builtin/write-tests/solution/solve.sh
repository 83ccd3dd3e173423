set -e
cat >test_postage.py <<'EOF'
import unittest

from postage import postage


class Postage(unittest.TestCase):
    def test_prices(self):
        self.assertEqual([postage(g) for g in (1, 100, 101, 500, 501, 1001)], [150, 150, 300, 300, 420, 540])
        self.assertEqual([postage(g, True) for g in (100, 1001)], [300, 1040])
        self.assertRaises(ValueError, postage, 0)
EOF
