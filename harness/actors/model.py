"""The actor that talks to the model: one request at a time, retried until it is answered or dropped."""

from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from itertools import count

import trio
from attrs import define, field, frozen

from harness.actors.messages import CoordinatorMessage
from harness.actors.registry import ModelRegistry
from harness.config import AgentConfig
from harness.core.retry import is_transient, retry_delay
from harness.core.step import ModelAction, SendRequest
from harness.core.turns import RequestFinished
from harness.errors import HarnessError
from harness.logs.events import EventBroadcaster
from harness.logs.locking import LockedLog
from harness.protocols import Bill, Connectable, Exchange, Failure, Model, Reply, Request
from harness.records.requests import FailureKind
from harness.records.settings import Settings
from harness.util.retries import announce_retry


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
                try:
                    if (chosen := self.models.get(action.request.model)) is not model or connected is None:
                        await connection.aclose()
                        model, connected = chosen, None
                        connected = await connection.enter_async_context(_connect(chosen))
                    if action.request_id == self._wanted:
                        with trio.CancelScope() as self._scope:
                            await self.coordinator.send(await self._send(connected, action))
                except Exception as error:
                    await self.coordinator.send(
                        RequestFinished(action.request_id, _failure(error), Bill(), error)
                    )

    async def _send(self, model: Model, action: SendRequest) -> RequestFinished:
        request, settings, bill = action.request, self.config.settings, Bill()
        shown = self.events if request.purpose == "regular" else None
        exchange, began, billed = _Exchange(settings, self.log, shown, self._scope), trio.current_time(), 0
        reached = self.log.state.turn.quiet_since > 0
        for attempt in count(1):
            last, error = await _attempt(model, request, exchange)
            if isinstance(last, Reply) or last.billable or last.usage:
                bill, billed = bill + Bill.of(last.usage, last.cost), billed + 1
            if isinstance(last, Reply) or request.purpose == "refresh":
                break
            reached |= not last.unreachable
            elapsed, jitter = trio.current_time() - began, self.config.sources.random()
            delay = retry_delay(
                last,
                settings,
                attempt=attempt,
                billed=billed,
                elapsed=elapsed,
                reached=reached,
                jitter=jitter,
            )
            if delay is None:
                break
            self.events.reset(announce_retry(last.message, delay))
            await trio.sleep(delay)
        await self.models.describe(request.model)
        return RequestFinished(action.request_id, last, bill, error, attempt)


def _connect(model: Model) -> AbstractAsyncContextManager[Model]:
    return model.connect() if isinstance(model, Connectable) else nullcontext(model)


async def _attempt(
    model: Model, request: Request, exchange: Exchange
) -> tuple[Reply | Failure, Exception | None]:
    """A model of the program's own may raise. That must not cost the session its running calls."""
    try:
        return await model.respond(request, exchange), None
    except Exception as error:
        return _failure(error), error


def _failure(error: Exception) -> Failure:
    # Only our own messages are known to hold no secret, and this one is logged.
    detail = f": {error}" if isinstance(error, HarnessError) else ""
    kind: FailureKind = "retryable" if is_transient(error) else "final"
    return Failure(kind, f"the model raised {type(error).__name__}{detail}", unreachable=True)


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
