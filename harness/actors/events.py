"""Hands events to readers. The session never waits for one: a reader that falls behind reads the log."""

from collections import deque
from collections.abc import AsyncGenerator

import trio

from harness.errors import StorageError
from harness.protocols import Commit, Sources, Store
from harness.records.events import Event, events_in
from harness.records.log import ModelResponse
from harness.records.text import well_formed

RECENT = 512
"""How many commits and deltas are kept for readers, once there has been one."""


class Feed:
    def __init__(self, session_id: str, seq: int, store: Store, sources: Sources) -> None:
        self.session_id, self.seq, self.store, self.sources = session_id, seq, store, sources
        self.recent: deque[Commit | Event] = deque(maxlen=0)
        self.count = 0
        """Of all that was ever added to `recent`."""
        self.partial: list[str] = []
        """The reply so far."""
        self.ended = False
        self.readers = trio.lowlevel.ParkingLot()

    def publish(self, commit: Commit) -> None:
        for record in commit.records:
            if isinstance(record, ModelResponse):
                if self.partial and not record.answered:
                    self.reset(f"the request was {record.stop}")
                self.partial.clear()
        self.seq = commit.last_seq
        self._add(commit)

    def delta(self, text: str) -> None:
        self.partial.append(text)
        self._tell("text_delta", text)

    def reset(self, why: str) -> None:
        self.partial.clear()
        self._tell("text_reset", why)

    def progress(self, call: str, text: str) -> None:
        self._tell("progress", text, call)

    def end(self) -> None:
        self.ended = True
        self.readers.unpark_all()

    def read(self, after: int) -> "Reader":
        if not self.recent.maxlen:
            self.recent = deque(maxlen=RECENT)
        return Reader(self, after)

    def _tell(self, kind: str, text: str, call: str | None = None) -> None:
        if self.recent.maxlen:
            self._add(Event(kind, None, round(self.sources.now(), 3), well_formed(text), call))

    def _add(self, entry: Commit | Event) -> None:
        self.recent.append(entry)
        self.count += 1
        self.readers.unpark_all()


class Reader:
    """It holds nothing of the session's, so it can be dropped or cancelled at any point."""

    def __init__(self, feed: Feed, after: int) -> None:
        self._feed, self._after = feed, after
        self._ready: deque[Event] = deque()
        self._log: AsyncGenerator[Commit, None] | None = None
        self._mid_text = False
        self._rejoin()

    def __aiter__(self) -> "Reader":
        return self

    async def __anext__(self) -> Event:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            await self._fetch()
        event = self._ready.popleft()
        if event.type in ("text_delta", "text_reset", "model_response"):
            self._mid_text = event.type == "text_delta"
        return event

    def _rejoin(self) -> None:
        """Take the log up to now, then the reply so far, then what the feed gets from now on."""
        feed = self._feed
        self._position, self._log_until, self._partial = feed.count, feed.seq, "".join(feed.partial)
        if self._mid_text:
            self._ready.append(self._unlogged("text_reset", "this reader fell behind"))

    async def _fetch(self) -> None:
        feed = self._feed
        behind = feed.count - self._position
        if self._after < self._log_until:
            self._take(await self._next_stored())
        elif self._partial:
            self._ready.append(self._unlogged("text_delta", well_formed(self._partial)))
            self._partial = ""
        elif behind > len(feed.recent):
            self._rejoin()
        elif behind:
            self._position += 1
            self._take(feed.recent[-behind])
        elif feed.ended:
            raise StopAsyncIteration
        else:
            await feed.readers.park()

    async def _next_stored(self) -> Commit:
        log, self._log = self._log or self._feed.store.read(self._feed.session_id, after=self._after), None
        if (commit := await anext(log, None)) is None:
            raise StorageError(f"the log of session {self._feed.session_id} ends at record {self._after}")
        if commit.last_seq < self._log_until:
            self._log = log
        else:
            await log.aclose()
        return commit

    def _take(self, entry: Commit | Event) -> None:
        if isinstance(entry, Event):
            self._ready.append(entry)
        else:
            self._ready += events_in(entry, self._after)
            self._after = max(self._after, entry.last_seq)

    def _unlogged(self, kind: str, text: str) -> Event:
        return Event(kind, None, round(self._feed.sources.now(), 3), text)
