"""Forwards each step of a session's operations to the worker."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import define, evolve, field

from harness.operations.remote import wire
from harness.operations.remote.link import Link, WorkerUnreachable
from harness.operations.remote.wire import Request
from harness.primitives import unknown_outcome
from harness.protocols import Job, Operation, Outcome, SessionContext, Site
from harness.records.content import text_of
from harness.records.settings import Settings
from harness.util.environment import INHERITED
from harness.util.exceptions import ungrouped

_RESPONSE_TIMEOUT = 15
"""Seconds, on top of `reconnect_timeout` and `kill_grace`, for a worker to finish a cancel or a sweep."""


@define(eq=False)
class RemoteSession:
    """One session's operations and their directories on the worker. Implements `OperationDirs`."""

    link: Link
    background: trio.Nursery
    session: SessionContext
    _first_epoch: dict[str, int] = field(factory=dict)
    """The link's epoch when each operation was first requested."""
    _abandoned: dict[str, Operation] = field(factory=dict)
    """Operations that failed because the worker was unreachable. They are canceled when it returns."""

    async def run(self, job: Job) -> Outcome:
        """Run the job on the worker. An unreachable worker gives a failed outcome."""
        link, operation = self.link, job.operation
        was_down = not link.connected and operation.key not in self._first_epoch
        first_epoch = self._first_epoch.setdefault(operation.key, link.epoch)
        job.peek = partial(self._peek, operation)
        try:
            return await self._unless_canceled(job) or await self._call_with_timeout(
                partial(self._cancel, operation)
            )
        except wire.MessageTooLarge as error:
            return Outcome.of("failed", f"Not run: {error}.")
        except WorkerUnreachable as error:
            if was_down and link.epoch == first_epoch and not operation.resumed:
                return Outcome.of("failed", f"Not run: {error}.")
            self._abandoned[operation.key] = operation
            return unknown_outcome(str(error))

    def site(self) -> Site:
        if self.link.site is None:
            raise OSError("the worker cannot write to its own folder")
        return self.link.site

    def directory(self, key: str) -> Path:
        return Path(key)

    async def release(self, key: str, *, tombstone: bool) -> None:
        # After a disconnection, the first request may still be in transit.
        tombstone |= self._first_epoch.pop(key, None) != self.link.epoch
        request = partial(Request, "release", key, tombstone=tombstone)
        if operation := self._abandoned.pop(key, None):
            self.background.start_soon(self._send_when_reconnected, partial(self._cancel, operation), request)
        else:
            await self._try_cleanup(request)

    async def sweep(self, scope: str, settings: Settings) -> None:
        await self._try_cleanup(partial(Request, "sweep", scope, settings=settings))

    async def _try_cleanup(self, request: Callable[[], Request]) -> None:
        with suppress(WorkerUnreachable):  # The next sweep deletes it.
            await self._call_with_timeout(request)

    async def _send_when_reconnected(self, *requests: Callable[[], Request]) -> None:
        with suppress(wire.MessageTooLarge):
            for request in requests:
                await self.link.call(request, forever=True)

    async def _unless_canceled(self, job: Job) -> Outcome | None:
        async def watch() -> None:
            await job.canceled.wait()
            nursery.cancel_scope.cancel()

        outcome = None
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                if not job.canceled.is_set():
                    outcome = await self.link.call(partial(self._run, job.operation))
                nursery.cancel_scope.cancel()
        return outcome

    async def _call_with_timeout(self, request: Callable[[], Request]) -> Outcome:
        """Send a request that should finish quickly, in case the worker stays connected but hangs."""
        seconds = self.link.reconnect_timeout + self.session.settings.kill_grace + _RESPONSE_TIMEOUT
        with trio.move_on_after(seconds):
            return await self.link.call(request)
        raise WorkerUnreachable(f"the worker did not answer within {seconds:g} s")

    async def _peek(self, operation: Operation) -> str:
        if not self.link.connected:
            return "The worker is out of reach."
        request = partial(Request, "peek", operation.key, evolve(operation, state=None))
        return text_of((await self._call_with_timeout(request)).content)

    def _run(self, operation: Operation) -> Request:
        session = self.session
        # Inherited variables describe this machine and may be secret, so they are not sent.
        local = {(name, os.environ.get(name)) for name in INHERITED}
        env = tuple(pair for pair in session.env.items() if pair not in local)
        return Request("run", operation.key, operation, session.settings, env, session.sources.now())

    def _cancel(self, operation: Operation) -> Request:
        return self._run(evolve(operation, status="canceling"))
