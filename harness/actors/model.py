"""The actor that talks to the model: one request at a time, retried until it is answered or dropped."""

from contextlib import AsyncExitStack, suppress
from itertools import count

import trio
from attrs import define, field, frozen

from harness.actors.messages import CoordinatorMessage
from harness.actors.registry import ModelRegistry
from harness.config import AgentConfig
from harness.core.retry import retry_delay
from harness.core.step import ModelAction, SendRequest
from harness.core.turns import RequestFinished
from harness.logs.events import EventBroadcaster
from harness.logs.locking import LockedLog
from harness.protocols import Bill, Connectable, Model, Reply
from harness.records.settings import Settings


@define(kw_only=True)
class ModelActor:
    config: AgentConfig
    log: LockedLog
    models: ModelRegistry
    events: EventBroadcaster
    coordinator: trio.MemorySendChannel[CoordinatorMessage]
    _scope: trio.CancelScope = field(factory=trio.CancelScope, init=False)
    _queue: tuple[trio.MemorySendChannel[SendRequest], trio.MemoryReceiveChannel[SendRequest]] = field(
        factory=lambda: trio.open_memory_channel[SendRequest](1), init=False
    )
    _wanted: int | None = field(default=None, init=False)

    def take(self, action: ModelAction) -> None:
        """Either action drops the request before it, so the queue never holds more than one."""
        send, receive = self._queue
        self._scope.cancel()
        with suppress(trio.WouldBlock):
            receive.receive_nowait()
        self._wanted = None
        if isinstance(action, SendRequest):
            self._wanted = action.request_id
            send.send_nowait(action)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with AsyncExitStack() as connection:
            model = connected = None
            async for action in self._queue[1]:
                chosen = self.models.get(action.request.model)
                if chosen is not model or connected is None:
                    await connection.aclose()
                    model = connected = chosen
                    if isinstance(chosen, Connectable):
                        connected = await connection.enter_async_context(chosen.connect())
                if action.request_id == self._wanted:
                    with trio.CancelScope() as self._scope:
                        await self.coordinator.send(await self._send(connected, action))

    async def _send(self, model: Model, action: SendRequest) -> RequestFinished:
        request, settings, bill = action.request, self.config.settings, Bill()
        exchange = _Exchange(
            settings, self.log, self.events if request.purpose == "regular" else None, self._scope
        )
        attempts = 1 if request.purpose == "refresh" else settings.max_attempts
        for attempt in count(1):
            last = await model.respond(request, exchange)
            if isinstance(last, Reply) or last.billable or last.usage:
                bill += Bill.of(last.usage, last.cost)
            if isinstance(last, Reply):
                break
            if (delay := retry_delay(last, attempt, attempts, self.config.sources.random())) is None:
                break
            self.events.reset(f"{last.message}; trying again in {delay:.1f} s")
            await trio.sleep(delay)
        await self.models.describe(request.model)
        return RequestFinished(action.request_id, last, bill)


@frozen
class _Exchange:
    settings: Settings
    _log: LockedLog
    _events: EventBroadcaster | None
    _scope: trio.CancelScope

    def text(self, delta: str) -> None:
        if self._events and delta and not self._scope.cancel_called:
            self._events.delta(delta)

    async def blob(self, sha256: str) -> bytes:
        return await self._log.store.get_blob(self._log.id, sha256)
