"""Gives each operation a task, and carries its outcome to the Coordinator."""

from collections.abc import Iterable
from functools import partial
from typing import assert_never

import trio
from attrs import evolve

from harness.actors.hooks import HookActor
from harness.actors.messages import (
    CoordinatorMessage,
    OperationFinished,
    OperationPaused,
    OperationSuspended,
    OperationUnreachable,
    OutputSampled,
)
from harness.core.step import CancelOperation, OperationAction, ReleaseOperation, SampleOutput, StartOperation
from harness.errors import ServiceUnavailable
from harness.logs.locking import LockedLog, store_attachments
from harness.protocols import Operation, Operations, Outcome, Site, Text
from harness.records.classes import define
from harness.util.retries import retrying

SAMPLE_TIMEOUT = 10


class Suspended(ServiceUnavailable):
    """Raised by a subagent that has closed unfinished. Managers pass on its base class, and keep the work."""

    def __init__(self, message: OperationPaused | OperationSuspended | OperationUnreachable) -> None:
        super().__init__("a subagent waits for approval or for a resume")
        self.message = message


@define(kw_only=True)
class OperationActor:
    log: LockedLog
    operations: Operations
    hooks: HookActor
    coordinator: trio.MemorySendChannel[CoordinatorMessage]
    retry_timeout: float
    tasks: trio.Nursery
    """Cancelled when the session closes."""
    releases: trio.Nursery
    """Awaited when the session closes."""

    def sites(self, types: Iterable[str]) -> dict[str, Site | None]:
        return {kind: self.operations.site(kind) for kind in types}

    def take(self, action: OperationAction) -> None:
        match action:
            case StartOperation():
                self.tasks.start_soon(self._run, action.operation)
            case CancelOperation():
                self.hooks.hurry(action.operation.id)
                self.tasks.start_soon(self.operations.cancel, action.operation)
            case ReleaseOperation():
                self.releases.start_soon(self.operations.release, action.operation)
            case SampleOutput():
                self.tasks.start_soon(self._sample, action.operations)
            case _:
                assert_never(action)

    async def peek(self, operation: Operation) -> str:
        return await self.hooks.redact_output(operation.id, await self.operations.peek(operation))

    @trio.lowlevel.enable_ki_protection
    async def _run(self, operation: Operation) -> None:
        try:
            outcome = await self.operations.run(operation)
        except Suspended as pause:
            return await self.coordinator.send(pause.message)
        except ServiceUnavailable as error:
            if operation.recovery != "report":
                return await self.coordinator.send(OperationUnreachable(operation.id, str(error)))
            outcome = Outcome("failed", (Text(f"Outcome unknown: {error}"),), unknown=True)
        outcome = await self.hooks.redact(operation.id, outcome)
        content = await retrying(
            partial(store_attachments, self.log.store, self.log.id, outcome.content), self.retry_timeout
        )
        return await self.coordinator.send(OperationFinished(operation.id, evolve(outcome, content=content)))

    async def _sample(self, operations: tuple[Operation, ...]) -> None:
        outputs = {operation.id: "" for operation in operations}
        with trio.move_on_after(SAMPLE_TIMEOUT):
            for operation in operations:
                outputs[operation.id] = await self.peek(operation)
        await self.coordinator.send(OutputSampled(outputs))
