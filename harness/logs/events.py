"""Delivers events to readers. A session never waits for a reader: one that falls behind reads the log."""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from typing import Self

import trio

from harness.errors import SessionNotFound, StorageError
from harness.logs.abilities import relay_of
from harness.logs.cursor import LogCursor
from harness.protocols import Commit, Sources, Store
from harness.records.events import Event, events_in, new_event
from harness.records.log import Created, ModelResponse
from harness.records.text import well_formed
from harness.util.checks import check_part, check_position
from harness.util.loops import require_trio
from harness.util.sources import SystemSources, log_time

RECENT = 512
"""How many commits and deltas are kept in memory, once there has been a reader."""
NEW_SESSION_POLL = 1
"""Seconds between checks for a session that another process may create."""


class EventBroadcaster:
    """The live events of one session in this process. A host keeps one across the session's openings."""

    def __init__(self) -> None:
        self.recent: deque[Commit | Event] = deque(maxlen=0)
        self.count = 0
        """How many entries were ever added to `recent`."""
        self.partial: list[str] = []
        """The text of the reply so far."""
        self.seq = 0
        self.live = self.ended = False
        self.error: Exception | None = None
        self.deletions = 0
        """How often the id has passed to a new session, the old one having been deleted."""
        self.taps: list[Callable[[Commit | Event], None]] = []
        """Each is called with every entry, for a reader in another process."""
        self._nonce = ""
        self._sources: Sources = SystemSources()
        self._waiting: set[trio.CancelScope] = set()

    def attach(self, seq: int, nonce: str, sources: Sources) -> None:
        self.deletions += bool(self._nonce) and nonce != self._nonce
        self._nonce = nonce
        self.seq, self._sources, self.live = seq, sources, True
        self._wake()

    def detach(self) -> None:
        if self.partial:
            self.reset("the session broke off")
        self.live = False
        self._wake()

    def end(self, error: Exception | None = None) -> None:
        self.ended, self.error = True, error
        self._wake()

    def publish(self, commit: Commit) -> None:
        for record in commit.records:
            if isinstance(record, Created):
                self._nonce = record.nonce
            elif isinstance(record, ModelResponse):
                if self.partial and not record.answered:
                    self.reset(f"the request was {record.stop}")
                self.partial.clear()
        self.seq = commit.last_seq
        self._add(commit)

    def delta(self, text: str) -> None:
        self.partial.append(text)
        self.tell("text_delta", text)

    def reset(self, reason: str) -> None:
        self.partial.clear()
        self.tell("text_reset", reason)

    def tell(self, kind: str, text: str, call: str | None = None) -> None:
        if self.recent.maxlen or self.taps:
            self._add(self.unlogged(kind, text, call))

    def unlogged(self, kind: str, text: str, call: str | None = None) -> Event:
        return new_event(kind, None, log_time(self._sources.now()), well_formed(text), call)

    def keep_recent(self) -> None:
        if not self.recent.maxlen:
            self.recent = deque(maxlen=RECENT)

    @contextmanager
    def until_change(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._waiting.add(scope)
            try:
                yield
            finally:
                self._waiting.remove(scope)

    def _add(self, entry: Commit | Event) -> None:
        self.recent.append(entry)
        self.count += 1
        for tap in self.taps:
            tap(entry)
        self._wake()

    def _wake(self) -> None:
        for scope in self._waiting:
            scope.cancel()


class EventStream:
    """An async iterator over a session's events. Get one from `events` or `read_events`.

    Cancelling a step loses nothing and repeats no work, so a reader may put a timeout on each. A stream may
    be dropped at any point; `aclose` releases its resources at once.
    """

    def __init__(
        self,
        store: Store,
        session_id: str,
        after: int,
        source: EventBroadcaster | None = None,
        *,
        follow: bool = False,
        wait_for_creation: bool = False,
        live: bool = False,
    ) -> None:
        self._store, self._id, self._after = store, session_id, check_position(after)
        self._follow, self._wait_for_creation = follow, wait_for_creation
        self._relay = relay_of(store) if live else None
        self._source = source or EventBroadcaster()
        self._source.keep_recent()
        self._deletions = self._source.deletions
        self._ready: deque[Event] = deque()
        self._cursor: LogCursor[Commit | Event] | None = None
        self._watching = False
        """Whether the cursor also brings the text from an owner in another process."""
        self._mid_text = self._closed = False
        self._rejoin()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        require_trio()
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if self._closed:
                raise StopAsyncIteration
            await self._fetch()
        event = self._ready.popleft()
        if event.type in ("text_delta", "text_reset", "model_response"):
            self._mid_text = event.type == "text_delta"
        return event

    async def aclose(self) -> None:
        """Stop reading. Later steps end the iteration."""
        self._closed = True
        self._ready.clear()
        await self._close_cursor()

    def _rejoin(self) -> None:
        """Read the log up to now, then the reply so far, then the source's entries from now on."""
        source = self._source
        self._position, self._partial = source.count, "".join(source.partial)
        self._log_until = source.seq if source.live or not self._follow else 0
        if self._mid_text:
            self._ready.append(source.unlogged("text_reset", "this reader fell behind"))

    async def _fetch(self) -> None:
        source = self._source
        behind = source.count - self._position
        if self._deletions != source.deletions:
            raise SessionNotFound(f"session {self._id} was deleted, and another has taken its id")
        if self._watching and (source.live or source.ended or behind or self._after < self._log_until):
            if self._mid_text:
                self._ready.append(source.unlogged("text_reset", "the session broke off"))
            await self._close_cursor()
        elif self._after < self._log_until:
            if not await self._read_log():
                raise StorageError(f"the log of session {self._id} ends at record {self._after}")
        elif self._cursor and (source.live or source.ended or behind):
            await self._close_cursor()
        elif self._partial:
            self._ready.append(source.unlogged("text_delta", self._partial))
            self._partial = ""
        elif behind > len(source.recent):
            self._rejoin()
        elif behind:
            self._take_recent(source.recent[-behind])
        elif source.error:
            raise source.error
        elif source.ended:
            self._closed = True
        else:
            with source.until_change():
                await (trio.sleep_forever() if source.live else self._read_elsewhere())

    def _take_recent(self, entry: Commit | Event) -> None:
        if not isinstance(entry, Commit):
            self._ready.append(entry)
        elif entry.seq > self._after + 1:  # Another process wrote to the log between two openings here.
            self._log_until = entry.seq - 1
            return
        else:
            self._take(entry)
        self._position += 1

    def _take(self, commit: Commit) -> None:
        self._ready += events_in(commit, self._after)
        self._after = max(self._after, commit.last_seq)

    async def _read_elsewhere(self) -> None:
        """The session is not open in this process, so its news comes through the store."""
        try:
            if self._relay and not self._watching:
                from harness.logs.watching import watch

                await self._close_cursor()
                self._cursor = LogCursor(watch(self._store, self._relay, self._id, self._after))
                self._watching = True
            self._closed = not await self._read_log()
        except SessionNotFound:
            if self._after or not self._wait_for_creation:
                raise
            await trio.sleep(NEW_SESSION_POLL)

    async def _read_log(self) -> bool:
        if self._cursor is None:
            commits: AsyncGenerator[Commit | Event, None]
            commits = self._store.read(self._id, after=self._after, follow=self._follow)
            self._cursor = LogCursor(commits)
        try:
            entry = await self._cursor.next()
        except Exception:
            self._cursor, self._watching = None, False
            raise
        if isinstance(entry, Commit):
            self._take(entry)
        elif entry:
            self._ready.append(entry)
        else:
            self._cursor = None
        return entry is not None

    async def _close_cursor(self) -> None:
        cursor, self._cursor, self._watching = self._cursor, None, False
        if cursor:
            await cursor.aclose()


def read_events(store: Store, session: str, *, after: int = 0, follow: bool = False) -> EventStream:
    """Stream the records of a stored session, from any process and without its lock.

    Args:
        store: The store that holds the session.
        session: The session's id.
        after: Start after the record with this `seq`.
        follow: Wait for more records forever, through crashes and resumes.

    Raises:
        SessionNotFound: From the first step, if there is no such session.
        LogError: From the step that reaches damage in the log.
    """
    return EventStream(check_part("store", store, "read"), session, after, follow=follow)
