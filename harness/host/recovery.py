"""Finds the sessions that are unfinished or whose wait is due, and resumes them.

One scan at the start is not enough: in a rolling deploy the old process leaves after the new one has come, a
dead owner's lease takes time to end, and a store that failed comes back.
"""

from collections.abc import Awaitable, Callable, Container, Sequence
from typing import NoReturn

import trio

from harness.core.retry import backoff
from harness.errors import SessionBusy, SessionClosed, SessionNotFound, StorageError
from harness.host.own_sessions import OwnSessions
from harness.host.supervisor import HostContext, logger
from harness.logs.listing import unfinished
from harness.logs.queries import parent_of
from harness.protocols import SessionInfo
from harness.records.classes import define
from harness.util.containment import message_of
from harness.util.sources import SystemSources

PAUSE, LONGEST_PAUSE = 5, 120
"""Seconds between two listings of the store."""
LISTING_SHARE = 0.02
"""Within those bounds, the largest share of its time that a host spends listing."""
LONGEST_BACKOFF = 300
"""The longest wait before a session that could not be finished is tried again."""


@define
class _Failures:
    count: int = 0
    retry_at: float = 0
    reported: str = ""


class RecoveryScanner:
    def __init__(
        self,
        host: HostContext,
        program: str,
        supervised: Container[str],
        finish: Callable[[SessionInfo], Awaitable[object]],
    ) -> None:
        self._host, self._supervised, self._finish = host, supervised, finish
        self._own = OwnSessions(host.store, program)
        self._resuming: set[str] = set()
        self._failures: dict[str, _Failures] = {}
        self.ignored: set[str] = set()
        """Subagents, and sessions that were detached on purpose."""

    async def run(self, found: Sequence[SessionInfo], nursery: trio.Nursery) -> NoReturn:
        before = now = _by_id(found)
        pause: float = PAUSE
        while True:
            for info in now.values():
                # A log that is still growing has a live owner.
                if info.closed or info == before.get(info.id):
                    self._start(info, nursery)
            await trio.sleep(pause)
            began, ignored = trio.current_time(), set(self.ignored)
            try:
                before, now = now, _by_id(await unfinished(self._host.store, SystemSources().now()))
            except StorageError as error:
                logger.warning("cannot look for unfinished sessions: %s", error)
            else:
                self.ignored -= ignored - now.keys()
                self._failures = {key: each for key, each in self._failures.items() if key in now}
                self._own.forget_all_but(now)
                pause = min(max(PAUSE, (trio.current_time() - began) / LISTING_SHARE), LONGEST_PAUSE)

    def _start(self, info: SessionInfo, nursery: trio.Nursery) -> None:
        waiting = info.id in self._failures and trio.current_time() < self._failures[info.id].retry_at
        if not (waiting or any(info.id in each for each in (self._supervised, self._resuming, self.ignored))):
            self._resuming.add(info.id)
            nursery.start_soon(self._resume, info)

    async def _resume(self, info: SessionInfo) -> None:
        try:
            async with self._host.readers:
                if await parent_of(self._host.store, info.id):
                    self.ignored.add(info.id)
                elif not await self._own.include(info):
                    return
            if info.id not in self.ignored:
                await self._finish(info)
                if info.closed in ("waiting", "needs_approval"):  # Its next deadline is no failure.
                    self._failures.pop(info.id, None)
                else:
                    self._back_off(info.id)  # If it has parked again, it is still listed.
        except (SessionBusy, SessionClosed, SessionNotFound):
            pass
        except Exception as error:  # Even a fault in the program's `agent_for` may have a cause that passes.
            failures = self._back_off(info.id)
            if failures.reported != (reported := message_of(error)):
                failures.reported = reported
                logger.error("session %s stays unfinished, and will be tried again: %s", info.id, reported)
        finally:
            self._resuming.remove(info.id)

    def _back_off(self, session_id: str) -> _Failures:
        failures = self._failures.setdefault(session_id, _Failures())
        failures.count += 1
        failures.retry_at = trio.current_time() + backoff(failures.count, PAUSE / 2, LONGEST_BACKOFF)
        return failures


def _by_id(found: Sequence[SessionInfo]) -> dict[str, SessionInfo]:
    """The oldest first."""
    return {info.id: info for info in reversed(found)}
