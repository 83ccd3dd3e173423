"""Runs one session to rest for the command: signals, reporting and the exit code."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import TypeAlias

import trio
from attrs import define, evolve, field

from harness.cli.reports import Report, report_for
from harness.cli.terminal import complain, exit_code
from harness.core.results import Result
from harness.errors import HarnessError, ModelError, ServiceUnavailable, StorageError
from harness.records.events import Event
from harness.session import Session
from harness.util.exceptions import ungrouped

EXIT_CODES = {"done": 0, "limit_reached": 3, "needs_approval": 4}
_RESUMABLE = (ModelError, ServiceUnavailable, StorageError)

Opener: TypeAlias = Callable[[], AbstractAsyncContextManager[Session]]
OnOpen: TypeAlias = Callable[[Session], Awaitable[str | None]]
"""Sends the command's inputs. It may return the id of the message whose answer is wanted."""
Meanwhile: TypeAlias = Callable[[Session], Awaitable[None]]
"""May send more while the session works. It is cancelled once the session rests."""


def run_to_rest(
    session_id: str | None, opener: Opener, on_open: OnOpen, as_json: bool, meanwhile: Meanwhile | None = None
) -> int:
    run = _Run(report_for(as_json), session_id, meanwhile)
    trio.run(run.until_signal, opener, on_open)
    with run.printing():
        run.report.finish(run.session_id, run.result, run.error)
    if run.output_error:
        return _output_failed(run.output_error, run.session_id, run.result)
    parked = run.result is not None and run.result.seq > 0 and isinstance(run.error, _RESUMABLE)
    if parked:
        complain(f"{str(run.error).rstrip('.')}. Your input is kept: harness resume {run.session_id}")
    elif run.error:
        complain(str(run.error))
    if run.signal and run.result and run.result.status == "detached":
        complain(f"the stop is logged, but commands may run on: harness stop {run.session_id}")
    if run.signal:
        return 128 + run.signal
    if run.error:
        return 1 if parked else exit_code(run.error)
    return EXIT_CODES.get(run.result.status, 1) if run.result else 1


def _output_failed(error: OSError, session_id: str | None, result: Result | None) -> int:
    quiet = isinstance(error, BrokenPipeError)  # As for any command whose reader has seen enough.
    with suppress(OSError):
        if not quiet:
            complain(f"cannot write the output of session {session_id}: {error.strerror}")
        if result and result.status == "detached":
            complain(f"the session is detached, and its commands run on: harness resume {session_id}")
    # Python would try what is still buffered again as it exits, and complain.
    sys.stdout = sys.stderr = None
    return 128 + signal.SIGPIPE if quiet else 1


@define
class _Run:
    report: Report
    session_id: str | None
    meanwhile: Meanwhile | None = None
    result: Result | None = None
    error: HarnessError | None = None
    signal: int = 0
    output_error: OSError | None = None
    _scope: trio.CancelScope = field(factory=trio.CancelScope, init=False)

    @contextmanager
    def printing(self) -> Iterator[None]:
        """Note output that cannot be written, which must not cost the session's work."""
        try:
            yield
        except OSError as error:
            self.output_error = self.output_error or error

    async def until_signal(self, opener: Opener, on_open: OnOpen) -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, ungrouped():
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch, signals)
                async with trio.open_nursery() as readers:
                    try:
                        with self._scope:
                            await self._work(opener, on_open, readers)
                    except HarnessError as error:
                        self.error = self.error or error
                watchers.cancel_scope.cancel()

    async def _watch(self, signals: AsyncIterator[int]) -> None:
        self.signal = await anext(signals)
        self._scope.cancel()
        # A second signal does not wait for the hard stop: the next resume finishes it.
        os._exit(128 + await anext(signals))

    async def _follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        try:
            with self.printing():
                await self.report.follow(session, events)
        except HarnessError as error:  # A reader that is behind reads the store, which can fail.
            self.error = self.error or error
        if self.output_error or self.error:
            with suppress(HarnessError):  # The waiter gets the same error.
                await session.detach()

    async def _rest(self, session: Session, input_id: str | None) -> None:
        while (await session.wait(input_id=input_id)).status == "needs_approval":
            with self.printing():
                if await self.report.ask(session):
                    continue
            return

    async def _work(self, opener: Opener, on_open: OnOpen, readers: trio.Nursery) -> None:
        session = None
        try:
            async with opener() as session:
                self.session_id, events = session.id, session.events(session.runtime.found_seq)
                input_id = await on_open(session)
                readers.start_soon(self._follow, session, events)
                if self.meanwhile:
                    with ungrouped():
                        async with trio.open_nursery() as senders:
                            senders.start_soon(self.meanwhile, session)
                            await self._rest(session, input_id)
                            senders.cancel_scope.cancel()
                else:
                    await self._rest(session, input_id)
                self.result = await session.wait(input_id=input_id)
        finally:
            if session:  # Closing may have ended servers.
                self.result = evolve(self.result or session.snapshot, servers=session.snapshot.servers)
