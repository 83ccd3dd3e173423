"""The built-in operation manager. Each operation runs in the task that waits for it.

- A key has at most one running executor, and one outcome from its end until its release. After the release it
  never runs again.
- A `report` operation starts at most once. The other kinds may be run again after their waiter has left.
- Only a cancel ends an operation as `canceled`. The deadline ends it as `failed`.
- Whatever an executor raises or returns ends only its own operation.
- The disk is used only through `dirs`, and only for types that re-attach.
"""

import signal
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from attrs import evolve, field

from harness.errors import InputError, ServiceUnavailable
from harness.operations.checking import checked_outcome
from harness.operations.directories import DiskOperationDirs, OperationDirs
from harness.primitives.descriptors import with_descriptors
from harness.primitives.outcomes import effective_timeout, error_outcome, timeout_outcome, unknown_outcome
from harness.protocols import Bill, Executor, Job, Operation, Operations, Outcome, SessionContext, Site, Text
from harness.records.classes import define
from harness.util.containment import is_cancellation, message_of, must_pass, signal_behind
from harness.util.exceptions import ungrouped

SIGNAL_GRACE = 1.0
"""Seconds for a signal to stop the session, before the call that it interrupted counts as failed."""


class LocalOperations:
    """The default operation manager, which runs operations in this process and on this machine.

    A custom manager can wrap this one and pass on the operations that it does not handle itself.

    Args:
        dirs: Where `"reattach"` operations keep their records. The default is `operations` in the harness's
            home directory.
    """

    def __init__(self, dirs: OperationDirs | None = None) -> None:
        self._dirs = dirs

    @asynccontextmanager
    async def open(self, session: SessionContext) -> AsyncIterator[Operations]:
        """Open the manager for one session. Leaving the context does not stop running commands.

        Args:
            session: The session's executors, workspace and settings.

        Yields:
            The session's `Operations`.
        """
        yield SessionOperations(session, self._dirs or DiskOperationDirs())


@define(eq=False)
class _Entry:
    lock: trio.Lock = field(factory=trio.Lock)
    stop: trio.Event = field(factory=trio.Event)
    settled: trio.Event = field(factory=trio.Event)
    """Set once there is a stop or an outcome."""
    expired: bool = False
    """Whether the deadline, rather than a cancel, set `stop`."""
    job: Job | None = None
    outcome: Outcome | None = None

    def expire(self) -> None:
        self.expired |= not self.stop.is_set()
        self.cancel()

    def cancel(self) -> None:
        self.stop.set()
        self.settled.set()


class SessionOperations:
    """The local implementation of `Operations` for one session."""

    def __init__(self, session: SessionContext, dirs: OperationDirs) -> None:
        self._session = session
        self._dirs = dirs
        self._executors = {(executor.type, executor.version): executor for executor in session.executors}
        self._reattach_types = {each.type for each in session.executors if each.recovery == "reattach"}
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._released: set[str] = set()

    def site(self, operation_type: str) -> Site | None:
        if operation_type in self._reattach_types:
            with suppress(OSError):  # `run` hits the same error and reports it.
                return self._dirs.site()
        return None

    async def run(self, operation: Operation) -> Outcome:
        if operation.key in self._released:
            return unknown_outcome("its result has been given and deleted")
        entry = self._entries[operation.key]
        if operation.status == "canceling":
            entry.cancel()
        async with entry.lock:
            if entry.outcome is None:
                entry.outcome = await self._run_once(operation, entry)
            return entry.outcome

    async def cancel(self, operation: Operation) -> None:
        if operation.key not in self._released:
            self._entries[operation.key].cancel()

    async def peek(self, operation: Operation) -> str:
        entry = self._entries.get(operation.key)
        if entry is None or entry.job is None:
            return ""
        try:
            return str(await entry.job.peek() if entry.job.peek else entry.job.latest)
        except BaseException as error:
            if must_pass(error):
                raise
            return f"The latest output could not be read: {message_of(error)}"

    async def release(self, operation: Operation) -> None:
        self._released.add(operation.key)
        self._entries.pop(operation.key, None)
        if operation.recovery == "reattach":
            await self._dirs.release(operation.key, tombstone=operation.resumed)

    async def sweep(self) -> None:
        if self._reattach_types:
            await self._dirs.sweep(self._session.scope, self._session.settings)

    async def _run_once(self, operation: Operation, entry: _Entry) -> Outcome:
        executor = self._executors.get((operation.type, operation.version))
        if executor is None:
            return Outcome.of("failed", self._no_executor(operation))
        if executor.recovery == "report" and (entry.job is not None or operation.resumed):
            return unknown_outcome("it was interrupted")
        if operation.resumed and (executor.recovery == "repeat" or getattr(executor, "pauses", False)):
            # The work stood still while no harness ran it, so that time must not count against it.
            deadline = self._session.sources.now() + effective_timeout(operation, self._session.settings)
            operation = evolve(operation, deadline=deadline)
        try:
            at_site = executor.recovery == "reattach" and await self._is_here(operation)
        except OSError as error:
            return error_outcome(error)
        job = Job(operation, self._session, self._dirs.directory(operation.key), at_site, entry.stop)
        entry.job = job
        if self._time_left(job) <= 0:
            entry.expire()
        if executor.recovery != "reattach" and entry.stop.is_set():
            return self._settle(Outcome("canceled"), job, entry)
        await self._execute(executor, job, entry)
        if entry.outcome:
            return entry.outcome
        text = "\n".join(each for each in (job.abandoned, job.latest) if isinstance(each, str) and each)
        outcome = self._settle(Outcome("canceled", (Text(text),) if text else ()), job, entry)
        return evolve(outcome, unknown=bool(job.abandoned))

    async def _execute(self, executor: Executor, job: Job, entry: _Entry) -> None:
        """Run the executor. The outcome is stored in `entry`, so it survives the waiter's cancellation."""

        @trio.lowlevel.enable_ki_protection
        async def watch() -> None:
            with trio.move_on_after(max(0, self._time_left(job))):
                await entry.settled.wait()
            if entry.outcome is None:
                entry.expire()
                if executor.recovery != "reattach":
                    nursery.cancel_scope.cancel()

        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                try:
                    outcome = await checked_outcome(await executor.run(job), self._session)
                    entry.outcome = self._settle(outcome, job, entry)
                except BaseException as error:
                    unreachable = isinstance(error, ServiceUnavailable) and executor.recovery == "reattach"
                    if unreachable or is_cancellation(error):
                        raise
                    entry.outcome = await _failure(error)
                entry.settled.set()  # Much cheaper than cancelling `watch`.

    def _settle(self, outcome: Outcome, job: Job, entry: _Entry) -> Outcome:
        if outcome.status != "canceled" or (entry.stop.is_set() and not entry.expired):
            return outcome
        if entry.expired or self._time_left(job) <= 0:
            return evolve(timeout_outcome(job, outcome.content), unknown=outcome.unknown)
        return evolve(outcome, status="failed")

    def _time_left(self, job: Job) -> float:
        deadline = job.operation.deadline
        return float("inf") if deadline is None else deadline - self._session.sources.now()

    async def _is_here(self, operation: Operation) -> bool:
        if operation.resumed and isinstance(self._dirs, DiskOperationDirs):
            result_lost = await with_descriptors(self._dirs.was_released, operation.key)
            return not result_lost and operation.site == self._dirs.site()
        here = self._dirs.site()
        return operation.site == here or (operation.site is None and not operation.resumed)

    def _no_executor(self, operation: Operation) -> str:
        versions = sorted(version for name, version in self._executors if name == operation.type)
        known = f"only version {', '.join(map(str, versions))} is" if versions else "that type is not"
        return f"Cannot run version {operation.version} of the operation {operation.type!r}: {known} known."


async def _failure(error: BaseException) -> Outcome:
    """The outcome of an executor that raised. A signal that landed in its tasks goes on to the program."""
    if not (number := signal_behind(error)):
        return error_outcome(error)
    # This task is protected from Ctrl-C, so Trio hands the signal to the main task, which stops the session.
    signal.raise_signal(number)
    await trio.sleep(SIGNAL_GRACE)
    return unknown_outcome(f"{number.name} interrupted it")


class NullSessionLink:
    """The session link for operations that run away from their session, such as on a worker."""

    def progress(self, call: str, text: str) -> None:
        pass

    async def spend(self, call: str, total: Bill, turns: int = 0) -> None:
        raise InputError("spending cannot be counted here")

    async def peek(self, call: str) -> str:
        raise InputError("other calls cannot be reached from here")

    async def cancel(self, call: str, reason: str, input_id: str) -> None:
        raise InputError("other calls cannot be reached from here")
