"""The one actor that owns a session's state and writes its log.

Each round takes every message that has arrived, stores the core's decisions as one commit, and only then
acts and acknowledges. Apart from messages, the Coordinator waits only for the store.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import assert_never

import trio
from attrs import field

from harness.actors import messages
from harness.actors.messages import QUEUE, CoordinatorMessage
from harness.actors.model import ModelActor
from harness.actors.operation import OperationActor
from harness.core.checks import Verdict
from harness.core.machine import Machine
from harness.core.results import Result
from harness.core.retry import is_transient
from harness.core.step import CheckAction, ModelAction, Step
from harness.core.turns import RequestFinished
from harness.errors import InputError, SessionBusy, StorageError
from harness.logs.events import EventBroadcaster
from harness.logs.locking import LockedLog
from harness.protocols import Sources
from harness.records.classes import define
from harness.telemetry.observer import Observer
from harness.util.future import Future
from harness.util.retries import retrying
from harness.util.sources import SessionSources, log_time

TICK = 0.001
"""The shortest wait, since the log's times are rounded to it."""


@define(kw_only=True)
class Coordinator:
    machine: Machine
    log: LockedLog
    sources: Sources
    messages: trio.MemoryReceiveChannel[CoordinatorMessage]
    model: ModelActor
    operations: OperationActor
    events: EventBroadcaster
    observer: Observer
    show: Callable[[Result], None]
    retry_timeout: float
    leaving: trio.Event
    """Set once the owner stops or detaches the session, and so will not wait for a store to come back."""
    _unacknowledged: list[tuple[Future[bool], bool | InputError]] = field(factory=list, init=False)

    async def run(self) -> None:
        while True:
            step = self.machine.step(self.operations.sites(self.machine.queued_types()))
            await self._commit(step)
            self._act(step)
            self._acknowledge(step)
            if step.commit:
                await self.log.keep_snapshot(step.commit, closing=bool(step.closed))
            if step.closed:
                return
            await self._receive(until=step.wake_at, resting=not self.machine.is_busy())

    async def _commit(self, step: Step) -> None:
        if not step.commit:
            return
        try:
            await self.log.append(step.commit)
        except StorageError as error:
            if not (is_transient(error) and self.machine.has_unstored_work(step)):
                raise
            try:
                await retrying(
                    partial(self.log.append_again, step.commit),
                    self.retry_timeout,
                    when=lambda error: is_transient(error) and not isinstance(error, SessionBusy),
                    until=self.leaving,
                    tell=self.events.reset,
                )
            except SessionBusy as busy:  # That would tell callers that nothing of theirs was logged.
                raise StorageError(f"{error}; then another writer took session {self.log.id}") from busy
        self.events.publish(step.commit)
        self.observer.committed(step.commit)

    def _act(self, step: Step) -> None:
        for action in step.actions:
            if isinstance(action, ModelAction):
                self.model.take(action)
            elif isinstance(action, CheckAction):
                self.operations.hooks.take(action)
            else:
                with self.observer.acting(action):
                    self.operations.take(action)

    def _acknowledge(self, step: Step) -> None:
        # The result comes first, so that `wait` after `send` cannot see the rest from before it.
        self.show(self.machine.result(step))
        for committed, new in self._unacknowledged:
            committed.resolve(new)
        self._unacknowledged.clear()

    async def _receive(self, until: float, resting: bool) -> None:
        """Grace windows, heartbeats, refreshes and time budgets are all this one deadline."""
        batch = []
        with trio.move_on_after(max(until - self.sources.now(), TICK)):
            batch.append(await self.messages.receive())
        with suppress(trio.WouldBlock):
            while len(batch) < QUEUE:
                batch.append(self.messages.receive_nowait())
        if resting and isinstance(self.sources, SessionSources):
            self.sources.resync()
        self.machine.set_time(log_time(self.sources.now()))
        for message in batch:
            self._handle(message)

    def _handle(self, message: CoordinatorMessage) -> None:
        machine = self.machine
        match message:
            case RequestFinished():
                machine.request_finished(message)
            case messages.OperationFinished():
                machine.operation_finished(message.call, message.outcome)
            case messages.OperationUnreachable():
                machine.operation_unreachable(message.call, message.reason, parked=message.parked)
            case messages.OperationSuspended():
                machine.operation_suspended(message.call)
            case messages.OperationPaused():
                machine.operation_paused(message.record, message.delivered)
            case Verdict():
                machine.check_finished(message)
            case messages.InputAccepted():
                if message.item:
                    machine.accept(message.item)
                self._unacknowledged.append((message.committed, message.item is not None))
            case messages.CompletionSubmitted():
                try:
                    answer: bool | InputError = machine.complete(message.item, message.completion)
                except InputError as refusal:
                    answer = refusal
                self._unacknowledged.append((message.committed, answer))
            case messages.UsageReported():
                machine.usage_reported(message.call, message.total, message.turns)
                self._unacknowledged.append((message.committed, True))
            case messages.OutputSampled():
                machine.output_sampled(message.outputs)
            case messages.CloseRequested():
                machine.close(message.detach_timeout)
            case _:
                assert_never(message)
