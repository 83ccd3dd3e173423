"""The actor that talks to the model: one request at a time, retried until it is answered or dropped."""

from contextlib import AsyncExitStack, suppress
from itertools import count

import trio
from attrs import define, field, frozen

from harness.actors.events import Feed
from harness.actors.messages import Mail
from harness.actors.models import Models
from harness.core.retry import retry_delay
from harness.core.step import Ask, Interrupt
from harness.core.turns import Answer
from harness.protocols import Bill, Connectable, Model, Reply, Sources, Store
from harness.records.settings import Settings


@define(kw_only=True)
class Requester:
    session_id: str
    models: Models
    settings: Settings
    sources: Sources
    store: Store
    feed: Feed
    coordinator: trio.MemorySendChannel[Mail]
    _scope: trio.CancelScope = field(factory=trio.CancelScope, init=False)
    _asks: tuple[trio.MemorySendChannel[Ask], trio.MemoryReceiveChannel[Ask]] = field(
        factory=lambda: trio.open_memory_channel[Ask](1), init=False
    )
    _ticket: int | None = field(default=None, init=False)

    def take(self, action: Ask | Interrupt) -> None:
        """Either action drops the request before it, so the queue never holds more than one."""
        send, receive = self._asks
        self._scope.cancel()
        with suppress(trio.WouldBlock):
            receive.receive_nowait()
        self._ticket = None
        if isinstance(action, Ask):
            self._ticket = action.ticket
            send.send_nowait(action)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with AsyncExitStack() as connection:
            model = connected = None
            async for ask in self._asks[1]:
                wanted = self.models.get(ask.request.model)
                if wanted is not model or connected is None:
                    await connection.aclose()
                    model = connected = wanted
                    if isinstance(wanted, Connectable):
                        connected = await connection.enter_async_context(wanted.connect())
                if ask.ticket == self._ticket:
                    with trio.CancelScope() as self._scope:
                        await self.coordinator.send(await self._answer(connected, ask))

    async def _answer(self, model: Model, ask: Ask) -> Answer:
        request, bill = ask.request, Bill()
        exchange = _Exchange(self, self._scope, shown=request.purpose == "regular")
        attempts = 1 if request.purpose == "refresh" else self.settings.max_attempts
        for attempt in count(1):
            last = await model.respond(request, exchange)
            if isinstance(last, Reply) or last.billable or last.usage:
                bill += Bill.of(last.usage, last.cost)
            if isinstance(last, Reply):
                break
            if (delay := retry_delay(last, attempt, attempts, self.sources.random())) is None:
                break
            self.feed.reset(f"{last.message}; trying again in {delay:.1f} s")
            await trio.sleep(delay)
        await self.models.describe(request.model)
        return Answer(ask.ticket, last, bill)


@frozen
class _Exchange:
    _requester: Requester
    _scope: trio.CancelScope
    _shown: bool

    @property
    def settings(self) -> Settings:
        return self._requester.settings

    def text(self, delta: str) -> None:
        if self._shown and delta and not self._scope.cancel_called:
            self._requester.feed.delta(delta)

    async def blob(self, sha256: str) -> bytes:
        return await self._requester.store.get_blob(self._requester.session_id, sha256)
