"""Chooses which runs to replay when there are too many, in one pass and in bounded memory.

This is priority sampling (Duffield, Lund and Thorup, 2007). A run's chance grows with its tokens, and it then
stands for the runs like it that were left out.
"""

import hashlib
import heapq
from collections.abc import Callable, Iterator
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


class Sample(Generic[T]):
    """Keeps items whose sizes add up to at most `budget`, and always at least one."""

    def __init__(self, budget: int) -> None:
        self._budget, self._size = budget, 0
        self._threshold = 0.0
        self._order = count()
        self._kept: list[tuple[float, int, float, int, T]] = []

    @property
    def complete(self) -> bool:
        return not self._threshold

    def offer(self, key: str, weight: float, size: int, make: Callable[[], T]) -> None:
        """The same keys give the same sample. `make` is called only for an item that has a chance."""
        priority = weight * 2**64 / (digest(key) + 1)
        if priority < self._threshold:
            return
        heapq.heappush(self._kept, (priority, next(self._order), weight, size, make()))
        self._size += size
        while self._size > self._budget and len(self._kept) > 1:
            self._threshold, _, _, size, _ = heapq.heappop(self._kept)
            self._size -= size

    def __iter__(self) -> Iterator[tuple[T, float]]:
        """Each item, and how many like it it stands for."""
        for _, _, weight, _, item in sorted(self._kept, key=lambda each: each[1]):
            yield item, max(1, self._threshold / weight)


def digest(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest())
