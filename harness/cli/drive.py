"""Runs one session to rest for the command: signals, reporting and the exit code."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeAlias

import trio
from attrs import define

from harness.agent import answer_to, harmless_refusal
from harness.cli.launch import Launch
from harness.cli.reports import Report, report_for
from harness.cli.terminal import complain, exit_code
from harness.core.results import Result
from harness.errors import HarnessError, ModelError
from harness.primitives.errors import ungrouped
from harness.session import Session

EXIT_CODES = {"done": 0, "limit_reached": 3, "needs_approval": 4}

Errand: TypeAlias = Callable[[Session], Awaitable[str | None]]
"""What is sent on opening. It returns the id of an input that the session already had."""


def drive(
    session_id: str | None, prepare: Callable[[], Awaitable[Launch]], errand: Errand, as_json: bool
) -> int:
    run = _Run(report_for(as_json), session_id)
    trio.run(run.until_signal, prepare, errand)
    run.report.finish(run.session_id, run.result, run.error)
    if isinstance(run.error, ModelError):
        complain(f"{str(run.error).rstrip('.')}. What was sent is kept: harness resume {run.session_id}")
    elif run.error:
        complain(str(run.error))
    if run.signal:
        return 128 + run.signal
    if run.error:
        return exit_code(run.error)
    return EXIT_CODES.get(run.result.status, 1) if run.result else 1


@define
class _Run:
    report: Report
    session_id: str | None
    result: Result | None = None
    error: HarnessError | None = None
    signal: int = 0

    async def until_signal(self, prepare: Callable[[], Awaitable[Launch]], errand: Errand) -> None:
        work = trio.CancelScope()
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, ungrouped():
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch, signals, work)
                async with trio.open_nursery() as readers:
                    try:
                        with work:
                            await self._work(await prepare(), errand, readers)
                    except HarnessError as error:
                        self.error = error
                watchers.cancel_scope.cancel()

    async def _watch(self, signals: AsyncIterator[int], work: trio.CancelScope) -> None:
        self.signal = await anext(signals)
        work.cancel()
        # A second signal does not wait for the hard stop: the next resume finishes it.
        os._exit(128 + await anext(signals))

    async def _work(self, launch: Launch, errand: Errand, readers: trio.Nursery) -> None:
        self.session_id, session, earlier = launch.session_id, None, None
        try:
            async with launch.open() as session:
                events = session.events(launch.after)
                async with harmless_refusal(session):
                    repeated = await errand(session)
                readers.start_soon(self.report.follow, session, events)
                earlier = await session.wait()
                if repeated:
                    earlier = await answer_to(session, repeated, earlier)
        finally:
            self.result = earlier or (session.snapshot if session else None)
