"""The built-in operation manager: it runs each operation in the task that waits for it.

- One key has at most one executor running, and one outcome from its end until its release. After that
  it never runs again.
- A `report` operation is begun at most once. Every other kind may be asked again after its waiter left.
- Only a cancel ends an operation as `canceled`. The deadline ends it as `failed`.
- The disk is reached only through `folders`, and only for types that re-attach.
"""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from attrs import define, evolve, field

from harness.errors import InputError
from harness.operations.directories import DiskOperationDirs, OperationDirs
from harness.primitives.outcomes import failure, timed_out, timeout_of, unknown
from harness.protocols import Bill, Executor, Job, Operation, Operations, Outcome, SessionContext, Site, Text
from harness.util.exceptions import ungrouped


class LocalOperations:
    """Runs operations in this process and on this machine."""

    def __init__(self, folders: OperationDirs | None = None) -> None:
        self._folders = folders

    @asynccontextmanager
    async def open(self, session: SessionContext) -> AsyncIterator[Operations]:
        yield SessionOperations(session, self._folders or DiskOperationDirs())


@define(eq=False)
class _Entry:
    lock: trio.Lock = field(factory=trio.Lock)
    stop: trio.Event = field(factory=trio.Event)
    over: trio.Event = field(factory=trio.Event)
    """There is a stop or an outcome."""
    expired: bool = False
    """It was the deadline that set `stop`."""
    job: Job | None = None
    outcome: Outcome | None = None

    def expire(self) -> None:
        self.expired |= not self.stop.is_set()
        self.cancel()

    def cancel(self) -> None:
        self.stop.set()
        self.over.set()


class SessionOperations:
    def __init__(self, session: SessionContext, folders: OperationDirs) -> None:
        self._session = session
        self._folders = folders
        self._executors = {(executor.type, executor.version): executor for executor in session.executors}
        self._with_folder = {each.type for each in session.executors if each.recovery == "reattach"}
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._released: set[str] = set()

    def site(self, operation_type: str) -> Site | None:
        if operation_type in self._with_folder:
            with suppress(OSError):  # `run` meets the same error, and can report it.
                return self._folders.site()
        return None

    async def run(self, operation: Operation) -> Outcome:
        if operation.key in self._released:
            return unknown("its result has been given and deleted")
        entry = self._entries[operation.key]
        if operation.status == "canceling":
            entry.cancel()
        async with entry.lock:
            if entry.outcome is None:
                entry.outcome = await self._decide(operation, entry)
            return entry.outcome

    async def cancel(self, operation: Operation) -> None:
        if operation.key not in self._released:
            self._entries[operation.key].cancel()

    async def peek(self, operation: Operation) -> str:
        entry = self._entries.get(operation.key)
        if entry is None or entry.job is None:
            return ""
        if entry.job.peek is None:
            return entry.job.latest
        try:
            return await entry.job.peek()
        except Exception as error:
            return f"The latest output could not be read: {error}"

    async def release(self, operation: Operation) -> None:
        self._released.add(operation.key)
        self._entries.pop(operation.key, None)
        if operation.recovery == "reattach":
            await self._folders.release(operation.key, tombstone=operation.resumed)

    async def sweep(self) -> None:
        if self._with_folder:
            await self._folders.sweep(self._session.scope, self._session.settings)

    async def _decide(self, operation: Operation, entry: _Entry) -> Outcome:
        executor = self._executors.get((operation.type, operation.version))
        if executor is None:
            return Outcome.of("failed", self._no_executor(operation))
        if executor.recovery == "report" and (entry.job is not None or operation.resumed):
            return unknown("it was interrupted")
        if executor.recovery == "repeat" and operation.resumed:
            deadline = self._session.sources.now() + timeout_of(operation, self._session.settings)
            operation = evolve(operation, deadline=deadline)
        try:
            at_site = executor.recovery == "reattach" and self._is_here(operation)
        except OSError as error:
            return failure(error)
        job = Job(operation, self._session, self._folders.directory(operation.key), at_site, entry.stop)
        entry.job = job
        if self._time_left(job) <= 0:
            entry.expire()
        if executor.recovery != "reattach" and entry.stop.is_set():
            return self._settle(Outcome("canceled"), job, entry)
        await self._execute(executor, job, entry)
        so_far = (Text(job.latest),) if job.latest else ()
        return entry.outcome or self._settle(Outcome("canceled", so_far), job, entry)

    async def _execute(self, executor: Executor, job: Job, entry: _Entry) -> None:
        """Leaves the outcome in `entry`, so that it survives a waiter who is cancelled on the way out."""

        async def watch() -> None:
            with trio.move_on_after(max(0, self._time_left(job))):
                await entry.over.wait()
            if entry.outcome is None:
                entry.expire()
                if executor.recovery != "reattach":
                    nursery.cancel_scope.cancel()

        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                try:
                    entry.outcome = self._settle(await executor.run(job), job, entry)
                except Exception as error:
                    entry.outcome = failure(error)
                entry.over.set()  # Cancelling the watch would cost more than all the rest.

    def _settle(self, outcome: Outcome, job: Job, entry: _Entry) -> Outcome:
        if not isinstance(outcome, Outcome):
            raise TypeError(f"an executor must return an Outcome, not {type(outcome).__name__}")
        if outcome.status != "canceled" or (entry.stop.is_set() and not entry.expired):
            return outcome
        if entry.expired or self._time_left(job) <= 0:
            return timed_out(job, outcome.content)
        return evolve(outcome, status="failed")

    def _time_left(self, job: Job) -> float:
        deadline = job.operation.deadline
        return float("inf") if deadline is None else deadline - self._session.sources.now()

    def _is_here(self, operation: Operation) -> bool:
        here = self._folders.site()
        return operation.site == here or (operation.site is None and not operation.resumed)

    def _no_executor(self, operation: Operation) -> str:
        versions = sorted(version for name, version in self._executors if name == operation.type)
        known = f"only version {', '.join(map(str, versions))} is" if versions else "that type is not"
        return f"Cannot run version {operation.version} of the operation {operation.type!r}: {known} known."


class NoLink:
    """For operations that run away from their session."""

    def progress(self, call: str, text: str) -> None:
        pass

    async def spend(self, call: str, total: Bill) -> None:
        raise InputError("spending cannot be counted here")

    async def peek(self, call: str) -> str:
        raise InputError("other calls cannot be reached from here")

    async def cancel(self, call: str, reason: str, input_id: str) -> None:
        raise InputError("other calls cannot be reached from here")
