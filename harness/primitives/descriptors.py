"""Keeps operations from using up the file descriptors that logs and connections need.

Half of the limit is never held for long, and only a few threads at a time open more.
"""

import errno
import resource
import sys
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

RETRY_DELAY = 0.1
EXHAUSTED = (errno.EMFILE, errno.ENFILE)
_MAX_THREADS = 40
_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("descriptor threads", None)


def may_hold(descriptor: int) -> bool:
    """Whether a descriptor that was just opened may stay open. Its number says that all below are taken."""
    return descriptor < _limit() // 2


async def with_descriptors(function: Callable[[*Ts], T], *args: *Ts, abandon_on_cancel: bool = False) -> T:
    """Call a function that opens a few files in a thread. It waits its turn, and is repeated if none open."""
    if (limiter := _limiter.get()) is None:
        _limiter.set(limiter := trio.CapacityLimiter(max(1, min(_MAX_THREADS, _limit() // 24))))
    while True:
        try:
            return await trio.to_thread.run_sync(
                function, *args, abandon_on_cancel=abandon_on_cancel, limiter=limiter
            )
        except OSError as error:
            if error.errno not in EXHAUSTED:
                raise
        await trio.sleep(RETRY_DELAY)


def _limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
