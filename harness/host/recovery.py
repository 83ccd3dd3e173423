"""Finds unfinished sessions, and has them resumed.

One look at the start is not enough: in a rolling deploy the old process leaves after the new one has come, a
dead owner's lease takes time to end, and a store that failed comes back.
"""

from collections.abc import Awaitable, Callable, Container, Sequence
from typing import NoReturn

import trio

from harness.errors import LogError, SessionBusy, SessionClosed, SessionNotFound, StorageError
from harness.host.supervisor import House, log, parent_of
from harness.protocols import SessionInfo

PAUSE, LONGEST_PAUSE = 5, 120
"""Seconds between two listings of the store."""
LISTING_SHARE = 0.02
"""Within those bounds, the most of its time that a host spends on listing."""


def is_transient(error: BaseException) -> bool:
    return isinstance(error, SessionBusy | StorageError) and not isinstance(error, LogError)


class Rounds:
    def __init__(
        self, house: House, seated: Container[str], finish: Callable[[str], Awaitable[object]]
    ) -> None:
        self._house, self._seated, self._finish = house, seated, finish
        self._under_way: set[str] = set()
        self.left_alone: set[str] = set()
        """Subagents' sessions, those that cannot run here, and those that were let go on purpose."""

    async def run(self, found: Sequence[SessionInfo], nursery: trio.Nursery) -> NoReturn:
        before = now = _unfinished(found)
        pause: float = PAUSE
        while True:
            for info in now.values():
                # A log that is still growing has a live owner.
                if info.closed == "detached" or info == before.get(info.id):
                    self._start(info.id, nursery)
            await trio.sleep(pause)
            began, left_alone = trio.current_time(), set(self.left_alone)
            try:
                before, now = now, _unfinished(await self._house.store.sessions())
            except StorageError as error:
                log.warning("cannot look for unfinished sessions: %s", error)
            else:
                self.left_alone -= left_alone - now.keys()
                pause = min(max(PAUSE, (trio.current_time() - began) / LISTING_SHARE), LONGEST_PAUSE)

    def _start(self, session_id: str, nursery: trio.Nursery) -> None:
        if not any(session_id in each for each in (self._seated, self._under_way, self.left_alone)):
            self._under_way.add(session_id)
            nursery.start_soon(self._resume, session_id)

    async def _resume(self, session_id: str) -> None:
        try:
            async with self._house.readers:
                if await parent_of(self._house.store, session_id):
                    self.left_alone.add(session_id)
            if session_id not in self.left_alone:
                await self._finish(session_id)
        except Exception as error:
            if not (is_transient(error) or isinstance(error, SessionClosed | SessionNotFound)):
                log.error("session %s stays unfinished: %s", session_id, error)
                self.left_alone.add(session_id)
        finally:
            self._under_way.remove(session_id)


def _unfinished(found: Sequence[SessionInfo]) -> dict[str, SessionInfo]:
    """The oldest first."""
    return {info.id: info for info in reversed(found) if info.closed in (None, "detached")}
