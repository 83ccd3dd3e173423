set -e
cat >cache.py <<'EOF'
class Cache:
    def __init__(self, size, ttl, clock):
        self.size, self.ttl, self.clock = size, ttl, clock
        self.entries = {}

    def expire(self):
        self.entries = {key: each for key, each in self.entries.items() if self.clock() - each[1] < self.ttl}

    def get(self, key, default=None):
        self.expire()
        if key not in self.entries:
            return default
        self.entries[key] = self.entries.pop(key)
        return self.entries[key][0]

    def put(self, key, value):
        self.expire()
        self.entries.pop(key, None)
        if len(self.entries) >= self.size:
            del self.entries[next(iter(self.entries))]
        self.entries[key] = value, self.clock()
EOF
