"""The actor that talks to the model: one request at a time, retried until it is answered or dropped."""

from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress

import trio
from attrs import field

from harness.actors.attempts import Attempts, failure_of
from harness.actors.messages import CoordinatorMessage
from harness.actors.registry import ModelRegistry
from harness.config import AgentConfig
from harness.core.step import ModelAction, SendRequest
from harness.core.turns import RequestFinished
from harness.limited import unlimited
from harness.logs.events import EventBroadcaster
from harness.logs.locking import LockedLog
from harness.protocols import Bill, Connectable, Model
from harness.records.classes import define, frozen
from harness.records.settings import Settings
from harness.telemetry.observer import Observer


@define(kw_only=True)
class ModelActor:
    config: AgentConfig
    log: LockedLog
    models: ModelRegistry
    events: EventBroadcaster
    observer: Observer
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
                try:
                    if (chosen := self.models.get(action.request.model)) is not model or connected is None:
                        await connection.aclose()
                        model, connected = chosen, None
                        connected = await connection.enter_async_context(_connect(unlimited(chosen)))
                    if action.request_id == self._wanted:
                        with trio.CancelScope() as self._scope:
                            await self.coordinator.send(await self._send(chosen, connected, action))
                except Exception as error:
                    await self.coordinator.send(
                        RequestFinished(action.request_id, failure_of(error), Bill(), error)
                    )

    async def _send(self, chosen: Model, connected: Model, action: SendRequest) -> RequestFinished:
        shown = self.events if action.request.purpose == "regular" else None
        with self.observer.requesting(action.request) as observer:
            attempts = Attempts(
                action=action,
                model=chosen,
                connected=connected,
                exchange=_Exchange(self.config.settings, self.log, shown, self._scope),
                sources=self.config.sources,
                events=self.events,
                observer=observer,
                reached=self.log.state.turn.quiet_since > 0,
            )
            observer.finished(answer := await attempts.run(), attempts.queued)
        await self.models.describe(action.request.model)
        return answer


def _connect(model: Model) -> AbstractAsyncContextManager[Model]:
    return model.connect() if isinstance(model, Connectable) else nullcontext(model)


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
