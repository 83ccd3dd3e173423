"""The actor that serves other processes while a session is open: the owner's side of `logs.letters`.

- It runs only while the session's lock is held, and posts the answers that it has before that is released.
- No fault of the relay reaches the session. The asker repeats its letter.
- A new stop gets no answer. Its sender waits for the session to close, and learns that from the lock.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import trio
from attrs import field

from harness.errors import HarnessError, InputError, SessionNotFound
from harness.logs import letters
from harness.logs.addresses import new_address
from harness.logs.events import EventBroadcaster
from harness.logs.forwarding import REFUSALS, SILENCE
from harness.logs.letters import Accepted, Ask, AtRest, Letter, News, Offer, Ready, Refused, Unlogged, Working
from harness.methods import Submission
from harness.protocols import Commit, Relay
from harness.records.classes import define
from harness.records.codec import decode
from harness.records.events import Event
from harness.records.inputs import HardStop, Input, Message
from harness.records.log import Rest
from harness.util.containment import describe

if TYPE_CHECKING:
    from harness.actors.runtime import SessionRuntime

POST_TIMEOUT = 2
"""The most seconds by which a letter holds up the session's closing."""
LAPSE = 5 * letters.ASK_EVERY
"""Seconds without an `Ask` after which a waiter or a watcher is taken to have left."""
NEWS_EVERY = 0.03
"""The fewest seconds between two letters to a watcher."""


@define(kw_only=True)
class Reception:
    runtime: "SessionRuntime"
    relay: Relay
    events: EventBroadcaster
    tasks: trio.Nursery
    _address: str = field(default="", init=False)
    """Where this opening takes inputs, once someone has one."""
    _answers: dict[str, Letter] = field(factory=dict, init=False)
    """By sender, what became of each offer. A repeated offer must not be judged again."""
    _answered: deque[tuple[float, str]] = field(factory=deque, init=False)
    _visits: dict[str, trio.CancelScope] = field(factory=dict, init=False)

    async def run(self, message: bytes, mailbox: trio.abc.ReceiveChannel[bytes]) -> None:
        while True:
            if isinstance(ask := letters.read(message), Ask):
                await self._answer(ask)
            message = await mailbox.receive()

    async def _answer(self, ask: Ask) -> None:
        if ask.wish != "input":
            if ask.sender not in self._visits:
                self._visits[ask.sender] = trio.CancelScope()
                self.tasks.start_soon(
                    self._visit, ask.sender, self._rest if ask.wish == "rest" else self._feed
                )
            self._visits[ask.sender].deadline = trio.current_time() + LAPSE
            return
        if not self._address:
            self._address = new_address()
            await self.tasks.start(self._take_offers)
        unknown = Ready(self._address) if self.runtime.takes_inputs else Working()
        self.tasks.start_soon(self._post, ask.sender, self._answers.get(ask.sender, unknown))

    @trio.lowlevel.enable_ki_protection
    async def _take_offers(self, task_status: trio.TaskStatus[None]) -> None:
        with self.relay.listen(self._address) as mailbox:
            task_status.started()
            while True:
                offer = await letters.receive(mailbox)
                while self._answered and self._answered[0][0] < trio.current_time() - 10 * SILENCE:
                    del self._answers[self._answered.popleft()[1]]
                if isinstance(offer, Offer) and offer.sender not in self._answers:
                    self._answers[offer.sender] = Working()
                    self.tasks.start_soon(self._judge, offer)

    @trio.lowlevel.enable_ki_protection
    async def _judge(self, offer: Offer) -> None:
        if not self.runtime.takes_inputs:
            del self._answers[offer.sender]
            return
        answer: Letter
        try:
            item = self._decode(offer)
            answer = Accepted(await self.runtime.receive(Submission(item.payload, item.id)))
            if answer.new and isinstance(item.payload, HardStop):
                return
        except HarnessError as error:
            kind = next(kind for kind in REFUSALS if isinstance(error, kind))
            answer = Refused(self._address, kind.__name__, str(error))
        except Exception as error:  # From the program's own inbox.
            answer = Refused(self._address, HarnessError.__name__, f"the owner raised {describe(error)}")
        self._answers[offer.sender] = answer
        self._answered.append((trio.current_time(), offer.sender))
        await self._post(offer.sender, answer)

    def _decode(self, offer: Offer) -> Input:
        try:
            item = decode(offer.item, Input)
        except ValueError as error:
            raise InputError(f"the session's owner is of a release that cannot read this: {error}") from None
        if not (self.runtime.state.seq or isinstance(item.payload, Message)):
            raise SessionNotFound(f"there is no session {self.runtime.id}")
        return item

    @trio.lowlevel.enable_ki_protection
    async def _visit(self, sender: str, serve: Callable[[str], Awaitable[None]]) -> None:
        with self._visits[sender]:
            await serve(sender)
        del self._visits[sender]

    async def _rest(self, sender: str) -> None:
        with suppress(HarnessError):  # It was detached, so the lock is about to be free.
            result = await self.runtime.rest()
            await self._post(sender, AtRest(cast(Rest, result.status), result.seq))

    async def _feed(self, sender: str) -> None:
        source, feed, number = self.events, new_address(), 0
        waiting: list[Unlogged] = []
        changed = trio.Event()

        def tap(entry: Commit | Event) -> None:
            if not isinstance(entry, Commit):
                waiting.append(Unlogged(source.seq, entry.type, entry.text, entry.at, entry.call))
            changed.set()

        async def send(*, last: bool) -> None:
            nonlocal number, changed
            news = News(feed, number, source.seq, tuple(waiting), last)
            number, changed = number + 1, trio.Event()
            waiting.clear()
            await self._post(sender, news)

        if source.partial:
            tap(source.unlogged("text_delta", "".join(source.partial)))
        source.taps.append(tap)
        try:
            while True:
                await send(last=False)
                await trio.sleep(NEWS_EVERY)
                with trio.move_on_after(letters.ASK_EVERY):  # Silence would say that this owner has died.
                    await changed.wait()
        finally:
            source.taps.remove(tap)
            await send(last=True)

    @trio.lowlevel.enable_ki_protection
    async def _post(self, address: str, letter: Letter) -> None:
        with trio.move_on_after(POST_TIMEOUT, shield=True), suppress(HarnessError):
            await letters.post(self.relay, address, letter)
