"""Stands in for a session, so that a test can drive an operation manager directly."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio

from harness.operations.local import NullSessionLink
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
    """A fake session with the given manager, workspace, executors and settings."""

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
            link=NullSessionLink(),
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Operations]:
        """Open the manager. Each call acts as another owner of the same session."""
        async with AsyncExitStack() as stack:
            manager = self.manager
            if isinstance(manager, Connectable):
                manager = await stack.enter_async_context(manager.connect())
            yield await stack.enter_async_context(manager.open(self.session))

    def operation(self, operations: Operations, kind: str, timeout: float = 60, **state: object) -> Operation:
        """Make an operation as a session would log it just before starting it."""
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
        """Return the text of a workspace file, or an empty string if it does not exist."""
        path = self.workspace / name
        return path.read_text() if path.exists() else ""

    async def abandon(self, operations: Operations, operation: Operation, once_written: str) -> None:
        """Start the operation, and stop waiting once it writes a file, like an owner that detaches."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(operations.run, operation)
            await until(lambda: self.read(once_written))
            nursery.cancel_scope.cancel()

    async def cancel(self, operations: Operations, operation: Operation, once_written: str) -> Outcome:
        """Start the operation, cancel it once it writes a file, and return its outcome."""

        async def cancel() -> None:
            await until(lambda: self.read(once_written))
            await operations.cancel(operation)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel)
            return await operations.run(operation)


def text(outcome: Outcome) -> str:
    """Return the outcome's text."""
    return text_of(outcome.content)


async def until(holds: Callable[[], object], seconds: float = 30) -> None:
    """Poll until `holds()` is true. Raises `trio.TooSlowError` after `seconds`."""
    with trio.fail_after(seconds):
        while not holds():
            await trio.sleep(0.01)
