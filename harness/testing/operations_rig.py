"""Stands in for a session, so that an operation manager can be driven by hand."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio

from harness.operations.local import NoLink
from harness.protocols import (
    Connectable,
    Executor,
    Operation,
    OperationManager,
    Operations,
    Outcome,
    SessionContext,
)
from harness.records.content import text_of
from harness.records.settings import Settings
from harness.util.sources import SystemSources

_DEFAULTS = Settings()


class Rig:
    def __init__(
        self,
        manager: OperationManager | Connectable[OperationManager],
        workspace: Path,
        executors: Sequence[Executor],
        settings: Settings = _DEFAULTS,
    ) -> None:
        self.manager, self.workspace = manager, workspace
        self._calls = 0
        self.session = SessionContext(
            session_id="rig",
            scope=f"rig/{os.urandom(6).hex()}",
            workspace=workspace,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            settings=settings,
            executors=executors,
            sources=SystemSources(),
            link=NoLink(),
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Operations]:
        """Each opening is another owner of the one session."""
        async with AsyncExitStack() as stack:
            manager = self.manager
            if isinstance(manager, Connectable):
                manager = await stack.enter_async_context(manager.connect())
            yield await stack.enter_async_context(manager.open(self.session))

    def operation(self, operations: Operations, kind: str, timeout: float = 60, **state: object) -> Operation:
        """As a session logs it, just before it starts."""
        executor = next(each for each in self.session.executors if each.type == kind)
        self._calls += 1
        return Operation(
            id=f"c{self._calls}",
            type=kind,
            version=executor.version,
            key=f"{self.session.scope}/c{self._calls}",
            recovery=executor.recovery,
            status="awaiting",
            state=state,
            timeout=timeout,
            site=operations.site(kind),
            deadline=self.session.sources.now() + timeout,
        )

    def read(self, name: str) -> str:
        path = self.workspace / name
        return path.read_text() if path.exists() else ""

    async def abandon(self, operations: Operations, operation: Operation, once_written: str) -> None:
        """Start it, and stop waiting once it has written a file, as an owner that leaves does."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(operations.run, operation)
            await until(lambda: self.read(once_written))
            nursery.cancel_scope.cancel()

    async def cancel(self, operations: Operations, operation: Operation, once_written: str) -> Outcome:
        async def cancel() -> None:
            await until(lambda: self.read(once_written))
            await operations.cancel(operation)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel)
            return await operations.run(operation)


def text(outcome: Outcome) -> str:
    return text_of(outcome.content)


async def until(holds: Callable[[], object], seconds: float = 30) -> None:
    with trio.fail_after(seconds):
        while not holds():
            await trio.sleep(0.01)
