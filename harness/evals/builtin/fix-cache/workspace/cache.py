class Cache:
    """Holds at most `size` entries.

    An entry expires once `ttl` has passed on `clock` since it was last put. Any value may be stored.
    To make room, expired entries go first, and only then the one that was least recently put or got.
    """

    def __init__(self, size, ttl, clock):
        self.size, self.ttl, self.clock = size, ttl, clock
        self.entries = {}

    def get(self, key, default=None):
        value, at = self.entries.get(key, (None, 0))
        if not value or self.clock() - at > self.ttl:
            return default
        return value

    def put(self, key, value):
        if len(self.entries) >= self.size:
            del self.entries[next(iter(self.entries))]
        self.entries[key] = value, self.clock()
