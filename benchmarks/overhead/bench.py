"""Runs subjects as processes against the server, and refuses a run that did not do the whole job."""

import json
import math
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import trio
from attrs import field, frozen

from benchmarks.overhead.programs.common import MARK, Job
from benchmarks.overhead.server import Line, Said, Script, Server
from benchmarks.overhead.subjects import Kind, Subject
from harness.records.content import Text

Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = dict[str, Row]
"""Figures, keyed by subject."""

ROOT = Path(__file__).resolve().parents[2]
DONE = (Text("Done."),)
TIME_LIMIT = 900
"""The timeout for one process, in seconds."""
LEAST_RUNS = 3


class Failed(Exception):
    """A subject did not do its job, so its figures would mean nothing."""


@frozen
class Sizes:
    turns: int = 400
    paced_turns: int = 40
    sessions: int = 200
    session_turns: int = 10
    idle_sessions: int = 1000
    settle_seconds: float = 12
    """Idle connections close after 5 s, and Trio's idle threads end after 10."""
    idle_seconds: float = 10
    shell_turns: int = 40
    resume_turns: int = 10_000
    command_seconds: float = 45
    store_seconds: float = 3
    """The time that a subject has to store a result before it is killed."""
    resting_turns: tuple[int, int] = (100, 20_000)


SMALL = Sizes(8, 2, 4, 2, 5, 0, 0.1, 3, 12, 0.2, 0.5, (2, 4))


@frozen
class Run:
    """A process that has been started."""

    subject: Subject
    process: trio.Process
    folder: Path
    line: Line
    started: float

    def failed(self, problem: str) -> Failed:
        errors = (self.folder / "stderr").read_text(errors="replace")[-2000:]
        return Failed(f"{self.subject.name} {problem}\n{errors}".strip())

    def report(self) -> Row:
        """Return the last report that the program printed."""
        report: Row = json.loads((self.folder / "stdout").read_bytes().splitlines()[-1])
        return report


@frozen
class Bench:
    server: Server
    subjects: Sequence[Subject]
    scratch: Path
    sizes: Sizes
    runs: int
    allowance: float = math.inf
    """Seconds for one subject's runs of one measure. The first `LEAST_RUNS` are always made."""
    failures: dict[str, str] = field(factory=dict, init=False)
    """Errors, keyed by subject. A failed subject has no row; the others keep theirs."""

    def of_kind(self, *kinds: Kind) -> list[Subject]:
        return [subject for subject in self.subjects if subject.kind in kinds]

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for name in ("home", "state"):
            (folder / name).mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # A killed peer's children may still write there.

    @asynccontextmanager
    async def start(self, subject: Subject, job: Job, folder: Path, line: Line) -> AsyncIterator[Run]:
        command = subject.prepare(job, folder, line.url)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
            "OPENAI_BASE_URL": line.url,
            "OPENAI_API_KEY": "made-up",
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
        }
        with open(folder / "stdout", "wb") as out, open(folder / "stderr", "wb") as err:
            started = time.perf_counter()
            process = await trio.lowlevel.open_process(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd=folder, env=env
            )
        run = Run(subject, process, folder, line, started)
        try:
            with trio.move_on_after(TIME_LIMIT) as limit:
                yield run
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
        if limit.cancelled_caught:
            raise run.failed(f"was still at work after {TIME_LIMIT} s")

    async def finish(
        self, subject: Subject, job: Job, folder: Path, script: Script, requests: int | None, pace: float = 0
    ) -> Run:
        """Run the subject to completion, and check that it made exactly `requests` requests."""
        async with self.start(subject, job, folder, self.server.line(script, pace)) as run:
            if code := await run.process.wait():
                raise run.failed(f"exited with {code}")
        if not run.line.asked or requests not in (None, len(run.line.asked)):
            raise run.failed(f"made {len(run.line.asked)} requests, not {requests or 'some'}")
        return run

    async def interleaved(
        self,
        subjects: Sequence[Subject],
        once: Callable[[Subject, Path], Awaitable[Row]],
        runs: int,
        *,
        cut_short: bool = True,
    ) -> Rows:
        """Run the subjects in turn, up to `runs` times, so that machine noise affects all equally."""
        samples: dict[str, list[Row]] = {subject.name: [] for subject in subjects}
        spent = dict.fromkeys(samples, 0.0)
        for _ in range(runs):
            for subject in subjects:
                done = len(samples[subject.name])
                too_slow = done >= LEAST_RUNS and spent[subject.name] * (done + 1) / done > self.allowance
                if (cut_short and too_slow) or subject.name in self.failures:
                    continue
                started = trio.current_time()
                with self._trial(subject) as folder:
                    samples[subject.name].append(await once(subject, folder))
                spent[subject.name] += trio.current_time() - started
        return {name: _medians(rows) for name, rows in samples.items() if name not in self.failures}

    async def side_by_side(
        self, subjects: Sequence[Subject], *trials: Callable[[Subject, Path], Awaitable[Row]]
    ) -> Rows:
        """Run all trials concurrently. Use only for measures that do not depend on machine load."""
        rows: Rows = {subject.name: {} for subject in subjects}

        async def fill(subject: Subject, trial: Callable[[Subject, Path], Awaitable[Row]]) -> None:
            with self._trial(subject) as folder:
                rows[subject.name].update(await trial(subject, folder))

        async with trio.open_nursery() as nursery:
            for subject in subjects:
                for trial in trials:
                    nursery.start_soon(fill, subject, trial)
        return {name: row for name, row in rows.items() if name not in self.failures}

    @contextmanager
    def _trial(self, subject: Subject) -> Iterator[Path]:
        try:
            with self.folder() as folder:
                yield folder
        except Failed as failure:
            self.failures[subject.name] = str(failure)


def _medians(rows: Sequence[Row]) -> Row:
    """Return the median of each figure and each point of a series. `samples` keeps every run's figures."""
    samples = [{name: value for name, value in row.items() if not isinstance(value, list)} for row in rows]
    medians: Row = {"runs": len(rows), "samples": samples}
    for name, first in rows[0].items():
        values = [row[name] for row in rows]
        series = isinstance(first, list)
        medians[name] = (
            [*map(statistics.median, zip(*values, strict=True))] if series else statistics.median(values)
        )
    return medians


def repeating(turns: int, step: Callable[[int], Said]) -> Script:
    """Ends once a request holds `turns` results: a subject that drops history makes too many requests."""
    mark = MARK.encode()

    def script(body: bytes) -> tuple[int, Said]:
        turn = body.count(mark)
        return turn, step(turn) if turn < turns else DONE

    return script
