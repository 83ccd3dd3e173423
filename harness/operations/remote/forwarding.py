"""Forwards a session's operations to the worker.

- The worker keeps the deadlines. Only it can tell whether a command ended in time.
- An unreachable worker ends no operation. `run` raises `ServiceUnavailable`, and a later `run` asks again.
"""

import math
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve, field

from harness.errors import ServiceUnavailable
from harness.operations.remote import wire
from harness.operations.remote.link import Link
from harness.operations.remote.undelivered import Undelivered
from harness.operations.remote.wire import Request
from harness.primitives import unknown_outcome
from harness.primitives.outcomes import effective_timeout
from harness.protocols import Operation, Outcome, SessionContext, Site
from harness.records.classes import define
from harness.records.content import text_of
from harness.util.environment import INHERITED
from harness.util.exceptions import ungrouped

_RESPONSE_TIMEOUT = 15
"""Seconds, on top of `reconnect_timeout` and `kill_grace`, for a worker to give an answer that is due."""


@define(eq=False)
class _Entry:
    lock: trio.Lock = field(factory=trio.Lock)
    canceled: trio.Event = field(factory=trio.Event)
    first_epoch: int | None = None
    """The link's epoch when the operation was first run."""
    sent: bool = False
    fresh: bool = False
    """Whether it was first run here, so that no earlier owner can have sent it."""
    site: Site | None = None
    """Where a fresh operation was first sent."""
    outcome: Outcome | None = None


@define(eq=False)
class RemoteOperations:
    """The implementation of `Operations` for one session's work on the worker."""

    link: Link
    undelivered: Undelivered
    session: SessionContext
    _entries: defaultdict[str, _Entry] = field(factory=lambda: defaultdict(_Entry))
    _released: set[str] = field(factory=set)

    def site(self, operation_type: str) -> Site | None:
        return self.link.site if operation_type in self._reattach_types() else None

    async def run(self, operation: Operation) -> Outcome:
        if operation.key in self._released:
            return unknown_outcome("its result has been given and deleted")
        entry = self._entries[operation.key]
        if operation.status == "canceling":
            entry.canceled.set()
        if entry.first_epoch is None:
            entry.first_epoch, entry.fresh = self.link.epoch, not operation.resumed
        async with entry.lock:
            try:
                entry.outcome = (
                    entry.outcome
                    or await self._unless_canceled(operation, entry)
                    or await self._cancel(operation, entry)
                )
            except wire.MessageTooLarge as error:
                entry.outcome = Outcome.of("failed", f"Not run: {error}.")
            return entry.outcome

    async def cancel(self, operation: Operation) -> None:
        if operation.key not in self._released:
            self._entries[operation.key].canceled.set()

    async def peek(self, operation: Operation) -> str:
        if self.link.connected:
            with suppress(ServiceUnavailable):
                request = partial(Request, "peek", operation.key, evolve(operation, state=None))
                return text_of((await self._call(request)).content)
        return "The worker is out of reach."

    async def release(self, operation: Operation) -> None:
        self._released.add(operation.key)
        entry = self._entries.pop(operation.key, _Entry())
        if operation.recovery != "reattach":
            return
        # After a disconnection, the first request may still be in transit.
        tombstone = operation.resumed or entry.first_epoch != self.link.epoch
        request = partial(Request, "release", operation.key, tombstone=tombstone)
        if entry.canceled.is_set() and entry.outcome is None:
            self.undelivered.add(partial(self._cancel_request, operation), request)
        else:
            await self._try_cleanup(request)

    async def sweep(self) -> None:
        if self._reattach_types():
            session = self.session
            await self._try_cleanup(partial(Request, "sweep", session.scope, settings=session.settings))

    def _reattach_types(self) -> set[str]:
        return {each.type for each in self.session.executors if each.recovery == "reattach"}

    async def _try_cleanup(self, request: Callable[[], Request]) -> None:
        try:
            if self.link.connected:
                await self._call(request)
                return
        except ServiceUnavailable:
            pass
        # A late sweep could end the commands of a session that has been resumed, so it is left to the next.
        if request().verb == "release":
            self.undelivered.add(request)

    async def _unless_canceled(self, operation: Operation, entry: _Entry) -> Outcome | None:
        async def watch() -> None:
            await entry.canceled.wait()
            nursery.cancel_scope.cancel()

        def request() -> Request:
            if entry.fresh and not entry.sent:  # The worker may have restarted since the site was logged.
                entry.site = self.site(operation.type)
            entry.sent, placed = True, evolve(operation, site=entry.site or operation.site)
            if operation.deadline is None or not (operation.resumed or self.link.epoch != entry.first_epoch):
                return self._request(placed)
            # Waiting for the worker must not use up the time of work that has not started. A command that
            # has started keeps its first deadline, which its supervisor enforces.
            return self._request(evolve(placed, deadline=self.session.sources.now() + timeout))

        outcome, timeout = None, effective_timeout(operation, self.session.settings)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                if not entry.canceled.is_set():
                    outcome = await self._call(request, math.inf if operation.deadline is None else timeout)
                nursery.cancel_scope.cancel()
        return outcome

    async def _cancel(self, operation: Operation, entry: _Entry) -> Outcome:
        may_be_running = operation.recovery == "reattach" and (entry.sent or operation.resumed)
        if not (may_be_running or self.link.connected):
            return Outcome("canceled")
        request = partial(self._cancel_request, operation)
        try:
            return await self._call(request)
        except ServiceUnavailable:
            if may_be_running:
                self.undelivered.add(request)
            raise

    async def _call(self, request: Callable[[], Request], due_in: float = 0) -> Outcome:
        """Send a request, with a time limit in case the worker stays connected but hangs."""
        seconds = due_in + self.link.reconnect_timeout + self.session.settings.kill_grace + _RESPONSE_TIMEOUT
        with trio.move_on_after(seconds):
            return await self.link.call(request)
        raise ServiceUnavailable(f"the worker did not answer within {seconds:g} s")

    def _request(self, operation: Operation) -> Request:
        session = self.session
        # Inherited variables describe this machine and may be secret, so they are not sent.
        local = {(name, os.environ.get(name)) for name in INHERITED}
        env = tuple(pair for pair in session.env.items() if pair not in local)
        return Request(
            "run",
            operation.key,
            operation,
            session.settings,
            env,
            session.sources.now(),
            sandbox=session.sandbox,
        )

    def _cancel_request(self, operation: Operation) -> Request:
        return self._request(evolve(operation, status="canceling"))
