"""A queue for a model's requests, shared by any number of Trio runs and threads.

- A slot passes straight from its holder to the oldest waiter, so nobody overtakes.
- A waiter is in the queue or holds a slot, never both. Leaving, however it happens, gives up whichever it is.
- A pause is waited out by the holders of the slots, so it needs no task of its own.
"""

import threading
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from attrs import evolve

from harness.core.retry import backoff
from harness.records.requests import Failure, Reply
from harness.util.sources import SystemSources

_now = SystemSources().now
"""Each Trio run's own clock starts at an arbitrary value, so runs cannot compare theirs."""


class Gate:
    def __init__(self, slots: int) -> None:
        self._lock = threading.Lock()
        self._free = slots
        self._waiters: OrderedDict[trio.Event, trio.lowlevel.TrioToken] = OrderedDict()
        self._pause: tuple[float, Failure] | None = None
        """When the latest pause ends, and its cause."""
        self._pauses = 0
        """Since the last reply."""

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def slot(self, patience: float) -> AsyncIterator[Failure | None]:
        """Hold a slot once any pause is over. If that is over `patience` seconds away, yield its cause."""
        granted, token = trio.Event(), trio.lowlevel.current_trio_token()
        with self._lock:
            if self._free:
                self._free -= 1
                granted.set()
            else:
                self._waiters[granted] = token
        try:
            await granted.wait()
            yield await self._wait_out_pause(patience)
        finally:
            with self._lock:
                if not self._waiters.pop(granted, None):
                    self._hand_on()

    def report(self, outcome: Reply | Failure) -> None:
        """Call this before leaving the slot, so that the next holder sees the pause."""
        now = _now()
        with self._lock:
            ends = self._pause[0] if self._pause else now
            if isinstance(outcome, Reply):
                self._pauses = 0
            elif outcome.kind == "retryable" and (outcome.rate_limited or outcome.retry_after is not None):
                # Requests that were in flight together are refused together, and count once.
                self._pauses += ends <= now
                wait = backoff(max(1, self._pauses)) if outcome.retry_after is None else outcome.retry_after
                self._pause = max(ends, now + wait), Failure("retryable", outcome.message, rate_limited=True)

    async def _wait_out_pause(self, patience: float) -> Failure | None:
        while (pause := self._pause) and (left := round(pause[0] - _now(), 3)) > 0:
            if left > patience:
                return evolve(pause[1], retry_after=left)
            await trio.sleep(left)
        return None

    def _hand_on(self) -> None:
        if self._waiters:
            granted, token = self._waiters.popitem(last=False)
            token.run_sync_soon(granted.set)
        else:
            self._free += 1
