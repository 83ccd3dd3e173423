"""Gives each operation a task, and carries its outcome to the Coordinator."""

import trio
from attrs import define, evolve

from harness.actors.blobs import stored
from harness.actors.messages import Ended, Mail, Peeked
from harness.core.step import Peek, Release, Run, Signal
from harness.protocols import Operation, Operations, Store

PEEK_TIMEOUT = 10


@define(kw_only=True)
class Runner:
    session_id: str
    operations: Operations
    store: Store
    coordinator: trio.MemorySendChannel[Mail]
    waits: trio.Nursery
    """Cancelled when the session closes."""
    releases: trio.Nursery
    """Waited for."""

    def take(self, action: Run | Signal | Release | Peek) -> None:
        match action:
            case Run():
                self.waits.start_soon(self._run, action.operation)
            case Signal():
                self.waits.start_soon(self.operations.cancel, action.operation)
            case Release():
                self.releases.start_soon(self.operations.release, action.operation)
            case Peek():
                self.waits.start_soon(self._peek, action.operations)

    @trio.lowlevel.enable_ki_protection
    async def _run(self, operation: Operation) -> None:
        outcome = await self.operations.run(operation)
        content = await stored(self.store, self.session_id, outcome.content)
        await self.coordinator.send(Ended(operation.id, evolve(outcome, content=content)))

    async def _peek(self, operations: tuple[Operation, ...]) -> None:
        outputs = {operation.id: "" for operation in operations}
        with trio.move_on_after(PEEK_TIMEOUT):
            for operation in operations:
                outputs[operation.id] = await self.operations.peek(operation)
        await self.coordinator.send(Peeked(outputs))
