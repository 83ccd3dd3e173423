"""An executor and folders that do each step on the worker."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import define, evolve, field, frozen

from harness.operations.remote import wire
from harness.operations.remote.link import Link, Lost
from harness.operations.remote.wire import Ask
from harness.primitives.outcomes import unknown
from harness.protocols import (
    Job,
    Operation,
    Outcome,
    Recovery,
    SessionContext,
    Site,
)
from harness.records.content import text_of
from harness.records.settings import Settings
from harness.util.environment import INHERITED
from harness.util.exceptions import ungrouped

_WINDING_UP = 15
"""Seconds, beyond the link's patience and `kill_grace`, that a worker has to finish a cancel or a sweep."""


@frozen
class Forwarded:
    type: str
    version: int
    recovery: Recovery
    remote: "Remote"

    async def run(self, job: Job) -> Outcome:
        return await self.remote.run(job)


@define(eq=False)
class Remote:
    """One session's operations and their folders, as they are on the worker."""

    link: Link
    errands: trio.Nursery
    session: SessionContext
    _began: dict[str, int] = field(factory=dict)
    """The link's epoch when each operation was first asked for."""
    _given_up: dict[str, Operation] = field(factory=dict)

    async def run(self, job: Job) -> Outcome:
        link, operation = self.link, job.operation
        was_down = not link.up and operation.key not in self._began
        began = self._began.setdefault(operation.key, link.epoch)
        job.peek = partial(self._peek, operation)
        try:
            return await self._unless_canceled(job) or await self._bounded(partial(self._cancel, operation))
        except wire.TooLarge as error:
            return Outcome.of("failed", f"Not run: {error}.")
        except Lost as error:
            if was_down and link.epoch == began and not operation.resumed:
                return Outcome.of("failed", f"Not run: {error}.")
            self._given_up[operation.key] = operation
            return unknown(str(error))

    def site(self) -> Site:
        if self.link.site is None:
            raise OSError("the worker cannot write to its own folder")
        return self.link.site

    def directory(self, key: str) -> Path:
        return Path(key)

    async def release(self, key: str, *, tombstone: bool) -> None:
        # After a cut, the first ask may still be on its way.
        tombstone |= self._began.pop(key, None) != self.link.epoch
        ask = partial(Ask, "release", key, tombstone=tombstone)
        if operation := self._given_up.pop(key, None):
            self.errands.start_soon(self._on_return, partial(self._cancel, operation), ask)
        else:
            await self._tidy(ask)

    async def sweep(self, scope: str, settings: Settings) -> None:
        await self._tidy(partial(Ask, "sweep", scope, settings=settings))

    async def _tidy(self, ask: Callable[[], Ask]) -> None:
        with suppress(Lost):  # The next sweep deletes it.
            await self._bounded(ask)

    async def _on_return(self, *asks: Callable[[], Ask]) -> None:
        with suppress(wire.TooLarge):
            for ask in asks:
                await self.link.call(ask, for_ever=True)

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

    async def _bounded(self, ask: Callable[[], Ask]) -> Outcome:
        """For what a worker answers at once, in case it stays connected and does not."""
        seconds = self.link.patience + self.session.settings.kill_grace + _WINDING_UP
        with trio.move_on_after(seconds):
            return await self.link.call(ask)
        raise Lost(f"the worker did not answer within {seconds:g} s")

    async def _peek(self, operation: Operation) -> str:
        if not self.link.up:
            return "The worker is out of reach."
        ask = partial(Ask, "peek", operation.key, evolve(operation, state=None))
        return text_of((await self._bounded(ask)).content)

    def _run(self, operation: Operation) -> Ask:
        session = self.session
        # What the session inherited is this machine's business, and may be secret.
        local = {(name, os.environ.get(name)) for name in INHERITED}
        env = tuple(pair for pair in session.env.items() if pair not in local)
        return Ask("run", operation.key, operation, session.settings, env, session.sources.now())

    def _cancel(self, operation: Operation) -> Ask:
        return self._run(evolve(operation, status="canceling"))
