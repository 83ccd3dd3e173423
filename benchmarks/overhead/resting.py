"""The time of a message to a resting session, with a short log and with a long one."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

from attrs import define

import harness
from benchmarks.overhead.bench import DONE, Bench, Row, Rows
from benchmarks.overhead.programs.common import MODEL, PAGE, Job
from benchmarks.overhead.subjects import OUR_COMMAND, HarnessCommand, Subject, ours
from benchmarks.overhead.timed import LONG_RUNS, RESUME_WINDOW
from harness.protocols import Exchange, Reply, Request, Text
from harness.records.usage import Usage
from harness.stores import open_store

KILOBYTE, ONE_LINE = "1 kB turns", "one-line turns"
TURNS = {KILOBYTE: PAGE, ONE_LINE: "Where is my order?"}
KILLED = "after kill -9"
WAYS = {
    "Host": "host",
    "Agent.run": "agent",
    "Host, new process": "cold",
    OUR_COMMAND: "command",
    f"Host, {KILLED}": "killed",
    "Host, PostgreSQL": "host",
}


class _Terse:
    """Unlike `ScriptedModel`, it neither keeps nor counts its requests."""

    name = f"openai/{MODEL}"

    async def respond(self, request: Request, exchange: Exchange) -> Reply:
        return Reply((Text("It ships today."),), usage=Usage(output=4))


class _Command(HarnessCommand):
    def prepare(self, job: Job, folder: Path, url: str) -> list[str | Path]:
        flags = "-m", f"openai/{MODEL}", "--take-over", "--context-window", str(job.window), "-C", "/"
        return [*self.launcher, "resume", "s0", job.prompt, *flags, "--store", self.options[1]]


@define
class _Trial:
    bench: Bench
    logs: dict[tuple[str, int], Path]
    postgres: Any

    async def __call__(self, subject: Subject, _: Path) -> Row:
        workload, _colon, way = subject.name.partition(": ")
        (short, short_kb), (long, long_kb) = [
            await self._timed(way, self.logs[workload, turns]) for turns in self.bench.sizes.resting_turns
        ]
        return {"short_ms": short, "long_ms": long, "short_kb": short_kb, "long_kb": long_kb}

    async def _timed(self, name: str, log: Path) -> tuple[float, float]:
        """Return milliseconds, and the kilobytes of the last request."""
        bench, way, job = self.bench, WAYS[name], Job(resume=True, window=RESUME_WINDOW)
        library, command = ours()
        with bench.folder() as folder:
            if "PostgreSQL" in name:
                store = self.postgres.new_database()
                await harness.copy_session(harness.FileStore(log), open_store(store), "s0")
            else:
                store = str(shutil.copytree(log, folder / "store"))
            program = (library.launcher[0], "-m", "benchmarks.overhead.programs.message")

            def subject(way: str) -> Subject:
                if way == "command":
                    return _Command(name, "command", command.launcher, (way, store))
                return Subject(name, "library", program, (way, store))

            # A copy is not as its last owner left it, so one message comes first.
            await bench.finish(subject(way if way == "command" else "cold"), job, folder, _answer, None)
            if way == "killed":
                async with bench.start(subject("die"), job, folder, bench.server.line(_answer)) as run:
                    if await run.process.wait() != -9:
                        raise run.failed("was not killed")
            run = await bench.finish(subject(way), job, folder, _answer, None)
            seconds = perf_counter() - run.started if way == "command" else run.report()["seconds"]
            return 1000 * seconds, len(run.line.last_body) / 1000


async def message(bench: Bench) -> Rows:
    """The session grows by real turns, and is copied at both lengths."""
    with bench.folder() as folder, _postgres() as postgres:
        logs = {}
        for workload, text in TURNS.items():
            store = harness.MemoryStore()
            for done, turns in itertools.pairwise([0, *bench.sizes.resting_turns]):
                await _grow(store, text, turns - done)
                logs[workload, turns] = log = folder / f"{workload}-{turns}"
                await harness.copy_session(store, files := harness.FileStore(log), "s0")
                await _grow(files, text, 0)  # Opening it stores a snapshot.
        names = [f"{each}: {way}" for each in TURNS for way in WAYS if postgres or "PostgreSQL" not in way]
        subjects = [Subject(name, "library", ()) for name in names]
        runs = min(bench.runs, LONG_RUNS)
        rows = await bench.interleaved(subjects, _Trial(bench, logs, postgres), runs, cut_short=False)
    return {name: row | {"ratio": row["long_ms"] / row["short_ms"]} for name, row in rows.items()}


async def _grow(store: harness.MemoryStore | harness.FileStore, text: str, turns: int) -> None:
    settings = harness.Settings(context_window=RESUME_WINDOW)
    agent = harness.Agent(_Terse(), store=store, workspace="/", settings=settings)
    async with agent.open("s0", resume=False) as session:
        for _ in range(turns):
            await session.send(text)
            await session.wait()


def _answer(_: bytes) -> tuple[int, tuple[Text, ...]]:
    return 0, DONE


@contextmanager
def _postgres() -> Iterator[Any]:
    """A server of its own, or `None` if PostgreSQL is not installed."""
    with ExitStack() as stack:
        if find_spec("psycopg") and find_spec("pytest"):
            from tests.postgres import find_programs, running_server

            yield stack.enter_context(running_server()) if find_programs() else None
        else:
            yield None
