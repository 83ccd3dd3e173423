"""Keeps a session on this machine after its activity has ended, until moving it loses nothing.

An activity can end while the machine and the store are healthy: Temporal is down, or the workflow starts a
new run. Meanwhile the lease keeps other workers out, and the session's next activity here takes it over.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from harness import aio
from harness.core.calls import operations
from harness.core.state import State
from harness.errors import HarnessError
from harness.host import Host
from harness.logs.queries import replay

POLL_INTERVAL = 1


class Holds:
    """The sessions that one worker's activities hold, or have left behind."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._activities = Counter[str]()
        self._lingering: dict[str, asyncio.Task[None]] = {}

    @contextmanager
    def held(self, session_id: str) -> Iterator[None]:
        if lingering := self._lingering.pop(session_id, None):
            lingering.cancel()
        self._activities[session_id] += 1
        try:
            yield
        finally:
            self._activities -= Counter([session_id])

    async def release(self, session_id: str, *, patiently: bool) -> None:
        """Detach the session unless another activity holds it: now, or once its functions have ended."""
        if session_id in self._activities or session_id in self._lingering:
            return
        if patiently:
            self._lingering[session_id] = asyncio.create_task(self._linger(session_id))
        else:
            await aio.call(self.host.detach, session_id)

    async def aclose(self) -> None:
        """The host detaches the remaining sessions as it leaves."""
        for task in (tasks := list(self._lingering.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _linger(self, session_id: str) -> None:
        with suppress(HarnessError):
            await aio.call(self._detach_when_safe, session_id)
        self._lingering.pop(session_id, None)

    async def _detach_when_safe(self, session_id: str) -> None:
        state = State()
        with suppress(HarnessError):  # Without its store, the session cannot log a result here either.
            while _runs_here(state := await replay(self.host.store, session_id, state)):
                await trio.sleep(POLL_INTERVAL)
        await self.host.detach(session_id)


def _runs_here(state: State) -> bool:
    """Whether a function runs, or a subagent that may be running one."""
    started = (op for call, op in operations(state) if call.started and not call.wait)
    return not state.closed and any(op.recovery == "report" or op.type.startswith("agent:") for op in started)
