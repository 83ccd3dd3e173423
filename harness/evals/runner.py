"""Works out which trials are left, and runs them."""

import math
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

import trio
from attrs import define, evolve, field
from trio.to_thread import run_sync

from harness.errors import ConfigError
from harness.evals import grading
from harness.evals.attempts import attempt
from harness.evals.contenders import Configuration, Contender, contender
from harness.evals.folders import Folder, Output, open_output
from harness.evals.judge import Judge
from harness.evals.page import write_report
from harness.evals.report import Report, report_of
from harness.evals.scripts import Room
from harness.evals.tasks import SOLUTION, Task, TaskPaths, read_suite
from harness.evals.trials import Attempt, Start, Trial, Verdict, outcome_of
from harness.primitives.process.probe import sandbox_problem
from harness.records.sandbox import Sandbox
from harness.sandbox.layout import layout_for
from harness.util.exceptions import ungrouped, unwrap_group
from harness.util.loops import require_trio

T = TypeVar("T")

TEST_TIMEOUT = 600
MAX_TRIALS = 100_000
MAX_OUTAGES = 3
"""After this many outages in a row, a configuration's other trials are left for the next run."""


async def evaluate(
    tasks: TaskPaths,
    configurations: Mapping[str, Configuration],
    *,
    out: str | os.PathLike[str],
    repeat: int = 1,
    jobs: int = 1,
    test_timeout: float = TEST_TIMEOUT,
    sandbox: bool = True,
    deps: object = None,
    progress: Callable[[int, int, Trial | None], object] | None = None,
) -> Report:
    """Try each configuration on each task, and write `index.html` and `report.json` in `out`.

    After a cancellation or a crash, the same call finishes what is left, and repeats no trial.

    Args:
        tasks: A task's folder, a directory of those, or a list of either.
        configurations: Agents by name. Each trial replaces the workspace and store, of subagents too. For
            skills or tools that depend on the workspace, give a function that makes the agent from it.
        out: The directory that keeps every trial.
        repeat: The number of trials of each configuration at each task.
        jobs: The most trials that run at once.
        test_timeout: Seconds that a verifier or a set-up script may take.
        sandbox: If false, the model can read the tests, and write wherever you can.
        deps: Any object, for the tools of every trial to read as `ToolContext.deps`.
        progress: Called with the number of trials that have ended, their total, and the trial that has just
            ended. The first call comes before any work, and has no trial.

    Raises:
        ConfigError: An argument or a task is invalid, no sandbox works, another evaluation is using `out`, or
            `out` has trials of a task or a configuration that has changed since.
    """
    _check_numbers(repeat, jobs, test_timeout)
    if not (isinstance(configurations, Mapping) and configurations):
        raise ConfigError("configurations must map at least one name to an Agent")
    if len({str(name).casefold() for name in configurations}) < len(configurations):
        raise ConfigError("the names of two configurations differ only in letter case")
    suite = await run_sync(read_suite, tasks)
    if (total := len(suite.tasks) * len(configurations) * repeat) > MAX_TRIALS:
        raise ConfigError(f"that is {total:,} trials, and the most is {MAX_TRIALS:,}")
    hidden = suite.hidden if sandbox else None
    contenders = [await contender(name, given, hidden, deps) for name, given in configurations.items()]
    with open_output(out, suite) as output:
        for each in contenders:
            await run_sync(_check_sandbox, each.room(output.folder("trials", "any")))
        run = _Run(output, Judge(test_timeout), progress or (lambda *_: None))
        await run_sync(run.plan, suite.tasks, contenders, repeat)
        await run.finish(jobs)
        models = {each.name: each.sample.model for each in contenders}
        trials = [run.trial(slot) for slot in run.slots]
        report = await run_sync(report_of, trials, models, sandbox, run.unproven())
        await run_sync(write_report, report, output.path)
    return report


async def check_tasks(
    tasks: TaskPaths,
    *,
    out: str | os.PathLike[str],
    jobs: int = 1,
    test_timeout: float = TEST_TIMEOUT,
    sandbox: bool = True,
) -> list[grading.TaskCheck]:
    """Check, without a model, that each verifier fails untouched and passes after the reference solution.

    The arguments and errors are those of `evaluate`. The scripts' output is kept in `out`, under `checks`.
    """
    _check_numbers(1, jobs, test_timeout)
    suite = await run_sync(read_suite, tasks)
    found: dict[str, grading.TaskCheck] = {}
    with open_output(out, suite) as output:

        def room(*names: str) -> Room:
            folder = output.folder("checks", *names)
            return Room(folder, Sandbox(hidden=suite.hidden) if sandbox else None, {}, folder.path / "home")

        async def check(task: Task) -> None:
            rooms = room(task.name, "untouched"), room(task.name, "solved")
            found[task.name] = await grading.check(task, *rooms, test_timeout)

        await run_sync(_check_sandbox, room("any"))
        await _each(suite.tasks, check, jobs)
    return [found[task.name] for task in suite.tasks]


@define(eq=False)
class _Slot:
    """A trial, with the records that it has so far."""

    task: Task
    contender: Contender
    number: int
    folder: Folder
    started: bool = False
    attempt: Attempt | None = None
    verdict: Verdict | None = None

    @property
    def identity(self) -> dict[str, str]:
        return {"task": self.task.given, **self.contender.identity}

    @property
    def tries(self) -> int:
        return self.attempt.tries if self.attempt else 0

    def load(self, timeout: float) -> None:
        if not (start := self.folder.load(Start)):
            return
        attempt, verdict = self.folder.load(Attempt), self.folder.load(Verdict)
        changed = [key for key, value in self.identity.items() if start.identity.get(key, value) != value]
        if not changed:
            self.started, self.attempt = True, attempt
            self.verdict = verdict if verdict and verdict.stands(self.task.tests, timeout) else None
        elif not (attempt and attempt.ending == "outage" and not attempt.turns):
            trials = self.folder.path.parent
            what, stale = f"the task {self.task.name} has changed", trials.parent.parent / "*" / trials.name
            if parts := ", ".join(key for key in changed if key != "task"):
                what, stale = f"the configuration {self.contender.name} has changed ({parts})", trials.parent
            raise ConfigError(
                f"{what} since its trials in {self.folder.output.path} began: change it back, choose a new "
                f"output directory, or delete {stale} to run them again"
            )


@define
class _Run:
    output: Output
    judge: Judge
    progress: Callable[[int, int, Trial | None], object]
    slots: list[_Slot] = field(factory=list)
    _outages: Counter[str] = field(factory=Counter)

    def plan(self, tasks: Iterable[Task], contenders: list[Contender], repeat: int) -> None:
        """The configurations take turns at going first, so that none always finds a warm cache."""
        for number in range(1, repeat + 1):
            for index, task in enumerate(tasks, number - 1):
                for each in contenders[(first := index % len(contenders)) :] + contenders[:first]:
                    folder = self.output.folder("trials", each.name, task.name, str(number))
                    self.slots.append(slot := _Slot(task, each, number, folder))
                    slot.load(self.judge.timeout)
                    if slot.verdict and slot.verdict.passed:
                        self.judge.passable.add(task.name)

    async def finish(self, jobs: int) -> None:
        left = [slot for slot in self.slots if not self._is_settled(slot)]
        ended = len(self.slots) - len(left)
        self.progress(ended, len(self.slots), None)

        async def run(slot: _Slot) -> None:
            nonlocal ended
            await self._advance(slot)
            self.progress(ended := ended + 1, len(self.slots), self.trial(slot))

        # Interrupted trials go first, as their commands may still be running. Those tried most go last,
        # or a few requests that are always rejected would keep the rest from being tried.
        await _each(sorted(left, key=lambda slot: (slot.tries, not slot.started)), run, jobs)

    def trial(self, slot: _Slot) -> Trial:
        made = slot.attempt
        assert made
        outcome, reason = outcome_of(made, slot.verdict, passable=slot.task.name in self.judge.passable)
        return Trial(
            configuration=slot.contender.name,
            task=slot.task.name,
            number=slot.number,
            outcome=outcome,
            reason=reason,
            cost=made.cost,
            tokens=made.tokens,
            turns=made.turns,
            seconds=made.seconds,
            summaries=made.summaries,
            maskings=made.maskings,
            recalls=made.recalls,
            folder=slot.folder.path.relative_to(self.output.path).as_posix(),
        )

    def unproven(self) -> set[str]:
        """The tasks whose verifier has failed an answer, and has never been seen to pass."""
        judged = {slot.task for slot in self.slots if slot.verdict and self.trial(slot).outcome == "failed"}
        return {task.name for task in judged if not task.has(SOLUTION)} - self.judge.passable

    def _is_settled(self, slot: _Slot) -> bool:
        if not slot.attempt or (slot.attempt.ending == "answered" and not slot.verdict):
            return False
        return self.trial(slot).outcome not in ("outage", "broken")

    async def _advance(self, slot: _Slot) -> None:
        task, name, room = slot.task, slot.contender.name, slot.contender.room(slot.folder)
        if not slot.attempt or slot.attempt.ending == "outage":
            if self._outages[name] >= MAX_OUTAGES:
                reason = f"not tried, after {MAX_OUTAGES} outages in a row"
                slot.attempt = evolve(slot.attempt or Attempt(ending="outage"), reason=reason)
                return
            if not slot.started:
                if problem := await grading.set_up(task, room, self.judge.timeout):
                    slot.attempt = Attempt(ending="broken", reason=problem)
                    return
                await run_sync(slot.folder.save, Start(slot.identity))
            made = await attempt(task, slot.contender, room, slot.attempt)
            slot.attempt = evolve(made, tries=slot.tries + 1)
            self._outages[name] = self._outages[name] + 1 if slot.attempt.ending == "outage" else 0
            if slot.attempt.ending != "outage":
                await room.clear()
            await run_sync(slot.folder.save, slot.attempt)
        if slot.attempt.ending == "answered":
            slot.verdict = await self.judge.verdict(task, room, slot.attempt.answer)
            await run_sync(slot.folder.save, slot.verdict)


async def _each(items: Iterable[T], work: Callable[[T], Awaitable[None]], jobs: int) -> None:
    """Work on `jobs` items at a time, in order. The first error cancels the rest."""
    pending = list(items)[::-1]

    async def worker() -> None:
        while pending:
            await work(pending.pop())

    with ungrouped():
        try:
            async with trio.open_nursery() as nursery:
                for _ in range(min(jobs, len(pending))):
                    nursery.start_soon(worker)
        except ExceptionGroup as group:
            raise unwrap_group(group) from None


def _check_numbers(repeat: int, jobs: int, timeout: float) -> None:
    require_trio()
    for name, value in (("repeat", repeat), ("jobs", jobs)):
        if type(value) is not int or value < 1:
            raise ConfigError(f"{name} must be a whole number from 1 up, not {value!r:.80}")
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ConfigError(f"the test timeout must be a number of seconds above 0, not {timeout!r:.80}")


def _check_sandbox(room: Room) -> None:
    sandbox = room.sandbox
    if sandbox and (problem := sandbox_problem(layout_for(sandbox, room.folder.workspace, room.env, None))):
        raise ConfigError(
            f"{problem}, so the model could read the tests. To run all the same, turn the sandbox off."
        )
