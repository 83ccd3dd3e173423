"""Follows one session: live while this host has it open, and through the store otherwise."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import evolve

from harness.errors import SessionNotFound
from harness.protocols import Commit, Store
from harness.records.events import Event, events_in
from harness.session import Session
from harness.util.loops import require_trio

NEW_SESSION_POLL = 1
"""Seconds between looks for a session that another process may create."""


class Audience:
    """The followers that wait on the store, and must hear when their session opens here."""

    def __init__(self, find: Callable[[str], Session | None]) -> None:
        self.find = find
        self.dismissed = False
        self._waiting: dict[str, set[trio.CancelScope]] = {}

    @contextmanager
    def until_open(self, session_id: str) -> Iterator[None]:
        scopes = self._waiting.setdefault(session_id, set())
        with trio.CancelScope() as scope:
            scopes.add(scope)
            try:
                yield
            finally:
                scopes.remove(scope)
                if not scopes:
                    del self._waiting[session_id]

    def wake(self, session_id: str) -> None:
        for scope in self._waiting.get(session_id, ()):
            scope.cancel()

    def dismiss(self) -> None:
        self.dismissed = True
        for session_id in self._waiting:
            self.wake(session_id)


class Follower:
    """Cancelling a step loses nothing, so a reader may put a timeout on each."""

    def __init__(self, audience: Audience, store: Store, session_id: str, after: int) -> None:
        self._audience, self._store, self._id, self._after = audience, store, session_id, after
        self._ready: deque[Event] = deque()
        self._live: AsyncIterator[Event] | None = None
        self._log: AsyncGenerator[Commit, None] | None = None
        self._open_delta: Event | None = None

    def __aiter__(self) -> "Follower":
        return self

    async def __anext__(self) -> Event:
        require_trio()
        await trio.lowlevel.checkpoint()
        while not self._ready:
            await self._fetch()
        event = self._ready.popleft()
        self._after = event.seq or self._after
        if event.type in ("text_delta", "text_reset", "model_response"):
            self._open_delta = event if event.type == "text_delta" else None
        return event

    async def aclose(self) -> None:
        log, self._log = self._log, None
        if log:
            await log.aclose()

    async def _fetch(self) -> None:
        if self._live:
            if event := await anext(self._live, None):
                self._ready.append(event)
                return
            self._live = None
            if self._open_delta:
                self._ready.append(evolve(self._open_delta, type="text_reset", text="the session broke off"))
        elif (session := self._audience.find(self._id)) and not session._board.ended.is_set():
            self._live = session.events(self._after)
            await self.aclose()
        elif self._audience.dismissed:
            await self.aclose()
            raise StopAsyncIteration
        else:
            with self._audience.until_open(self._id):
                await self._read_log()

    async def _read_log(self) -> None:
        log, self._log = self._log or self._store.read(self._id, after=self._after, follow=True), None
        try:
            self._ready += events_in(await anext(log), self._after)
            self._log = log
        except SessionNotFound:
            if self._after:
                raise
            await trio.sleep(NEW_SESSION_POLL)
