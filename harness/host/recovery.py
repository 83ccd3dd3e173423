"""Finds unfinished sessions and resumes them.

One scan at the start is not enough: in a rolling deploy the old process leaves after the new one has come, a
dead owner's lease takes time to end, and a store that failed comes back.
"""

from collections.abc import Awaitable, Callable, Container, Sequence
from typing import NoReturn

import trio

from harness.errors import LogError, SessionBusy, SessionClosed, SessionNotFound, StorageError
from harness.host.supervisor import HostContext, logger
from harness.logs.queries import parent_of
from harness.protocols import SessionInfo

PAUSE, LONGEST_PAUSE = 5, 120
"""Seconds between two listings of the store."""
LISTING_SHARE = 0.02
"""Within those bounds, the largest share of its time that a host spends listing."""


def is_transient(error: BaseException) -> bool:
    return isinstance(error, SessionBusy | StorageError) and not isinstance(error, LogError)


class RecoveryScanner:
    def __init__(
        self, host: HostContext, supervised: Container[str], finish: Callable[[str], Awaitable[object]]
    ) -> None:
        self._host, self._supervised, self._finish = host, supervised, finish
        self._resuming: set[str] = set()
        self.ignored: set[str] = set()
        """Subagents, sessions that cannot run here, and sessions that were detached on purpose."""

    async def run(self, found: Sequence[SessionInfo], nursery: trio.Nursery) -> NoReturn:
        before = now = _unfinished(found)
        pause: float = PAUSE
        while True:
            for info in now.values():
                # A log that is still growing has a live owner.
                if info.closed == "detached" or info == before.get(info.id):
                    self._start(info.id, nursery)
            await trio.sleep(pause)
            began, ignored = trio.current_time(), set(self.ignored)
            try:
                before, now = now, _unfinished(await self._host.store.sessions())
            except StorageError as error:
                logger.warning("cannot look for unfinished sessions: %s", error)
            else:
                self.ignored -= ignored - now.keys()
                pause = min(max(PAUSE, (trio.current_time() - began) / LISTING_SHARE), LONGEST_PAUSE)

    def _start(self, session_id: str, nursery: trio.Nursery) -> None:
        if not any(session_id in each for each in (self._supervised, self._resuming, self.ignored)):
            self._resuming.add(session_id)
            nursery.start_soon(self._resume, session_id)

    async def _resume(self, session_id: str) -> None:
        try:
            async with self._host.readers:
                if await parent_of(self._host.store, session_id):
                    self.ignored.add(session_id)
            if session_id not in self.ignored:
                await self._finish(session_id)
        except Exception as error:
            if not (is_transient(error) or isinstance(error, SessionClosed | SessionNotFound)):
                logger.error("session %s stays unfinished: %s", session_id, error)
                self.ignored.add(session_id)
        finally:
            self._resuming.remove(session_id)


def _unfinished(found: Sequence[SessionInfo]) -> dict[str, SessionInfo]:
    """The oldest first."""
    return {info.id: info for info in reversed(found) if info.closed in (None, "detached")}
