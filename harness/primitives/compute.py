"""Runs CPU-bound work without blocking the event loop."""

import os
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Separate from Trio's default limiter, so that queued computations never delay a store's fsync.
_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter]("compute")


async def compute(function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Call `function(*args)` in a worker thread.

    As many calls run at once as there are cores, and at least two. Cancellation returns immediately and
    leaves the thread running, so the function must have no side effects.

    Args:
        function: A synchronous function. Its exceptions propagate.
        *args: Its positional arguments.

    Returns:
        The function's return value.
    """
    try:
        limiter = _limiter.get()
    except LookupError:
        _limiter.set(limiter := trio.CapacityLimiter(max(2, os.cpu_count() or 1)))
    return await trio.to_thread.run_sync(function, *args, abandon_on_cancel=True, limiter=limiter)
