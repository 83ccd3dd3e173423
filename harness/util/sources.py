"""The real clock and real randomness."""

import os
import random
import time

import trio


class SystemSources:
    """Time advances with Trio's clock, so a mock clock works, and never falls behind the wall's."""

    def __init__(self) -> None:
        self._offset = float("-inf")

    def now(self) -> float:
        # Trio's clock stands still while the machine sleeps.
        elapsed = trio.current_time()
        self._offset = max(self._offset, time.time() - elapsed)
        return elapsed + self._offset

    def new_id(self) -> str:
        return os.urandom(6).hex()

    def random(self) -> float:
        return random.random()
