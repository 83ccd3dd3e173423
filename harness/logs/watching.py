"""Follows a session that another process runs: its commits from the log, and its text from the owner.

The owner's letters say which record each delta follows. While they come, the log is read only as far as they
say, which keeps the two in order. A reader asks only while the log is open, and an owner sends only while it
is asked.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import trio

from harness.errors import StorageError
from harness.logs import letters
from harness.logs.addresses import new_address, session_address
from harness.logs.cursor import LogCursor
from harness.logs.letters import Ask, News
from harness.protocols import Commit, Relay, Store
from harness.records.events import Event, new_event
from harness.records.log import Closed, ModelResponse
from harness.util.exceptions import ungrouped
from harness.util.sources import SystemSources, log_time

SILENCE = 3 * letters.ASK_EVERY
"""Seconds without a letter after which the owner is taken to have died."""
CAUGHT_UP = 0.005
"""A log that gives no commit for this many seconds has probably been read to its end."""


async def watch(
    store: Store, relay: Relay, session_id: str, after: int
) -> AsyncGenerator[Commit | Event, None]:
    """Like `store.read` with `follow`, with the owner's deltas, resets and progress between the commits."""
    # The commit that holds the record `after` is read too, to learn whether the log is open.
    async with aclosing(LogCursor(store.read(session_id, after=max(after - 1, 0), follow=True))) as log:
        watcher = _Watcher(relay, session_id, log, after)
        while True:
            while not watcher.open:
                yield await watcher.next_commit()
            async with aclosing(watcher.follow_one_feed()) as entries:
                async for entry in entries:
                    yield entry


class _Watcher:
    def __init__(self, relay: Relay, session_id: str, log: LogCursor[Commit], after: int) -> None:
        self._relay, self._id, self._log, self._seq = relay, session_id, log, after
        self.open = False
        self._answered = 0
        """The last record that ended a reply. Text from before it is out of date."""
        self._mid_text = False
        self._address, self._ask_at = "", 0.0

    async def next_commit(self) -> Commit:
        if (commit := await self._log.next()) is None:
            raise StorageError(f"the store has stopped following session {self._id}")
        self._seq, self.open = max(self._seq, commit.last_seq), not isinstance(commit.records[-1], Closed)
        for record in commit.records:
            if isinstance(record, ModelResponse):
                self._answered, self._mid_text = commit.last_seq, False
        return commit

    async def follow_one_feed(self) -> AsyncGenerator[Commit | Event, None]:
        """End when the log closes, the owner leaves, or a letter is lost."""
        self._address, self._ask_at = new_address(), 0
        with self._relay.listen(self._address) as mailbox:
            while isinstance(first := await self._commit_or_news(mailbox), Commit):
                yield first
                if not self.open:
                    return
            news: News | None = first if first.number == 0 else None
            while news:
                for each in news.events:
                    while self._seq < each.after:
                        yield await self.next_commit()
                    if each.after >= (self._seq if each.kind == "progress" else self._answered):
                        self._mid_text = {"text_delta": True, "text_reset": False}.get(
                            each.kind, self._mid_text
                        )
                        yield new_event(each.kind, None, each.at, each.text, each.call)
                while self._seq < news.seq:
                    yield await self.next_commit()
                news = None if news.last else await self._news_after(news, mailbox)
        if self._mid_text:
            self._mid_text = False
            yield new_event(
                "text_reset", None, log_time(SystemSources().now()), "the session broke off", None
            )

    async def _commit_or_news(self, mailbox: trio.abc.ReceiveChannel[bytes]) -> Commit | News:
        """Until an owner answers, the log is all there is."""
        with trio.move_on_after(CAUGHT_UP):
            return await self.next_commit()
        found: list[Commit | News] = []

        async def from_owner() -> None:
            found.append(await self._next_news(mailbox))
            nursery.cancel_scope.cancel()

        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(from_owner)
                found.insert(0, await self.next_commit())
                nursery.cancel_scope.cancel()
        return found[0]  # If both came, the next letter shows that one was lost, and the feed starts again.

    async def _news_after(self, last: News, mailbox: trio.abc.ReceiveChannel[bytes]) -> News | None:
        with trio.move_on_after(SILENCE):
            news = last
            while news.feed == last.feed and news.number <= last.number:
                news = await self._next_news(mailbox)
            if (news.feed, news.number) == (last.feed, last.number + 1):
                return news
        return None

    async def _next_news(self, mailbox: trio.abc.ReceiveChannel[bytes]) -> News:
        while True:
            if trio.current_time() >= self._ask_at:
                with suppress(StorageError):  # A reader who may not write to the store still gets the log.
                    await letters.post(self._relay, session_address(self._id), Ask(self._address, "watch"))
                self._ask_at = trio.current_time() + letters.ASK_EVERY
            with trio.move_on_at(self._ask_at):
                if isinstance(letter := await letters.receive(mailbox), News):
                    return letter
