"""Work that would stall the event loop."""

import os
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Not Trio's default limiter, so that a queue of computations never delays a store's sync.
_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter]("compute")


async def compute(function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Call `function` in a thread. A cancel returns at once and abandons it, so it must have no effects."""
    try:
        limiter = _limiter.get()
    except LookupError:
        _limiter.set(limiter := trio.CapacityLimiter(max(2, os.cpu_count() or 1)))
    return await trio.to_thread.run_sync(function, *args, abandon_on_cancel=True, limiter=limiter)
