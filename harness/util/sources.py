"""The real clock and real randomness."""

import os
import random
import time

import trio

_LEAST_STEP = 0.1
"""A smaller disagreement between two clocks is taken for the time between reading them."""


class _WallClock:
    """The wall time for one `trio.run`, whose own clock starts at an arbitrary value.

    Time advances with Trio's clock, so that a mock clock works. It also follows each step of the wall clock,
    forwards or back, which is how a suspended machine or a corrected clock shows.
    """

    def __init__(self) -> None:
        self._skew = time.time() - time.perf_counter()
        self._offset = time.time() - trio.current_time()

    def now(self) -> float:
        if abs(step := time.time() - time.perf_counter() - self._skew) > _LEAST_STEP:
            self._skew += step
            self._offset += step
        return trio.current_time() + self._offset


_clock = trio.lowlevel.RunVar[_WallClock | None]("wall clock", default=None)


class SystemSources:
    """The default `Sources`. It holds no state, so one instance can serve any number of Trio runs."""

    def now(self) -> float:
        if (clock := _clock.get()) is None:
            _clock.set(clock := _WallClock())
        return clock.now()

    def new_id(self) -> str:
        return os.urandom(6).hex()

    def random(self) -> float:
        return random.random()


class SessionSources(SystemSources):
    """The clock of one open session, which a step of the wall clock does not disturb while it works.

    Deadlines and budgets thus measure time that has really passed. `resync` adopts the wall time again.
    """

    def __init__(self) -> None:
        self.resync()

    def resync(self) -> None:
        self._offset, self._asleep = super().now() - trio.current_time(), _time_asleep()

    def now(self) -> float:
        if abs(slept := _time_asleep() - self._asleep) > _LEAST_STEP:
            self._asleep += slept
            self._offset += slept
        return trio.current_time() + self._offset


def _time_asleep() -> float:
    """Grows while the machine is suspended, and Trio's clock stands still."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)) - time.perf_counter()


def log_time(now: float) -> float:
    """Times in the log are rounded to the millisecond."""
    return round(now, 3)
