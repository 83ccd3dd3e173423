"""How fast the subject works, so that a kill falls at the same point of a slow subject and a fast one."""

from collections import defaultdict
from statistics import median
from typing import Literal, TypeAlias

import trio

Event: TypeAlias = Literal["start", "restart", "request", "reply", "command", "result"]


class Pace:
    """The times between consecutive events."""

    def __init__(self) -> None:
        self._last: tuple[Event, float] | None = None
        self._gaps: defaultdict[tuple[Event, Event], list[float]] = defaultdict(list)

    def note(self, event: Event) -> None:
        now = trio.current_time()
        if self._last:
            self._gaps[self._last[0], event].append(now - self._last[1])
        self._last = event, now

    def usual(self, first: Event, then: Event) -> float:
        """The median time from `first` to `then`, in seconds."""
        return median(self._gaps[first, then] or [0])
