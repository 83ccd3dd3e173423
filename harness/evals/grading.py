"""Sets up a workspace, and judges what was made of it.

- The verifier gets a copy of the workspace, at the same path. A process that the model left behind has
  rights to the original alone, and a verifier that a crash interrupts has not spoilt the answer.
- The copy is made inside the sandbox, so no link can draw a hidden file into it.
- The verifier runs from a read-only copy of the tests under a random name, and the task itself stays hidden.
  So a link in the workspace reaches neither the tests nor the solution.
"""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from attrs import evolve, frozen
from trio.to_thread import run_sync

from harness.evals.folders import allow_writes, remove
from harness.evals.scripts import Room, describe, stage, succeeded
from harness.evals.tasks import LITTER, SETUP, SOLUTION, TEST, WORKSPACE, Task
from harness.evals.trials import Start, Verdict
from harness.primitives import ProcessResult

_COPY_TIMEOUT = 3600
_NOT_RUN, _KILLED = (126, 127), range(129, 193)
"""The exit codes by which a shell says so of a command. Git's 128 and the common 255 are plain failures."""
PASSES_UNTOUCHED = "the untouched workspace passes"


@frozen
class TaskCheck:
    """Whether a task's verifier can tell work from no work."""

    task: str
    """The task's name."""
    problem: str
    """What is wrong with the task. Empty if its verifier fails untouched, and passes any solution."""
    solved: bool
    """Whether the task has a solution that passed."""


async def set_up(task: Task, room: Room, timeout: float) -> str:
    """Make a fresh workspace in an empty folder. Return what went wrong, if anything did."""
    await room.clear()
    await run_sync(task.check_unchanged)
    await run_sync(room.folder.delete, Start)
    await run_sync(_copy_workspace, task.path / WORKSPACE, room.folder.workspace)
    if task.has(SETUP) and not succeeded(result := await _run_own(task, SETUP, room, timeout)):
        return f"{SETUP} {describe(result, timeout)}"
    return ""


async def verify(task: Task, room: Room, answer: str, timeout: float) -> Verdict:
    """Run the verifier on a copy of the workspace. It is safe to do again, whatever ended the last call."""
    folder, kept = room.folder, room.folder.path / "answer"
    await room.clear()
    await run_sync(task.check_unchanged)
    await run_sync(_set_aside, folder.workspace, kept)
    async with _private(room) as private:
        # The model's home could hold start-up files, such as Python's usercustomize.
        room = evolve(room, home=private / "home")
        result = await room.run(["cp", "-pPR", f"{kept}/.", "."], _COPY_TIMEOUT, [kept])
        if not succeeded(result):
            verdict = Verdict(task.tests, None, f"the workspace could not be copied: {result.output:.300}")
        else:
            argv = await run_sync(stage, task.path / "tests", private / "read/tests", "test.sh")
            await trio.Path(said := private / "read/answer.txt").write_text(answer, "utf-8")
            result = await room.run(argv, timeout, [said.parent], HARNESS_ANSWER=str(said))
            await trio.Path(folder.path / "test.txt").write_text(result.output, "utf-8")
            killed = result.ending == "exited" and (result.code < 0 or result.code in _KILLED)
            cut_short = killed or result.ending == "expired"
            abnormal = cut_short or result.ending != "exited" or result.code in _NOT_RUN
            # 2 is also what a shell says of a syntax error.
            if result.code == 2 and any(word.endswith("sh") for word in argv[:-1]):
                abnormal = not succeeded(await room.run(["bash", "-n", argv[-1]], timeout, [said.parent]))
            result = evolve(result, output=result.output.replace(f"{said.parent}/", ""))
            reason = "" if succeeded(result) else f"{TEST} {describe(result, timeout)}"
            verdict = Verdict(task.tests, succeeded(result), reason, abnormal, cut_short, timeout)
    await run_sync(remove, folder.workspace)
    await run_sync(kept.rename, folder.workspace)
    return verdict


async def verify_untouched(task: Task, room: Room, timeout: float) -> Verdict:
    """Try the verifier on a workspace in which no work was done."""
    if problem := await set_up(task, room, timeout):
        return Verdict(task.tests, None, problem)
    return await verify(task, room, "", timeout)


async def problem_when_solved(task: Task, room: Room, timeout: float) -> str:
    """Try the verifier on the reference solution. Return what went wrong, if anything did."""
    if problem := await set_up(task, room, timeout):
        return problem
    if not succeeded(result := await _run_own(task, SOLUTION, room, timeout)):
        return f"{SOLUTION} {describe(result, timeout)}"
    verdict = await verify(task, room, result.output, timeout)
    return "" if verdict.passed else f"the reference solution fails: {verdict.reason}"


async def check(task: Task, untouched: Room, solved: Room, timeout: float) -> TaskCheck:
    verdict = await verify_untouched(task, untouched, timeout)
    if verdict.passed is not False:
        return TaskCheck(task.name, verdict.reason or PASSES_UNTOUCHED, False)
    if not task.has(SOLUTION):
        return TaskCheck(task.name, verdict.reason if verdict.doubtful else "", False)
    problem = await problem_when_solved(task, solved, timeout)
    return TaskCheck(task.name, problem, not problem)


async def _run_own(task: Task, script: str, room: Room, timeout: float) -> ProcessResult:
    """Run a script that may read the whole task, and the files beside it."""
    async with _private(room) as private:
        argv = await run_sync(stage, task.path, private / "task", script, [WORKSPACE])
        base = room.base and evolve(room.base, hidden=())
        result = await evolve(room, base=base).run(
            argv, timeout, [private, task.path], HARNESS_TASK=str(task.path)
        )
    await trio.Path(room.folder.path / f"{Path(script).stem}.txt").write_text(result.output, "utf-8")
    return result


@asynccontextmanager
async def _private(room: Room) -> AsyncIterator[Path]:
    """A directory with a name that the model cannot have known."""
    await run_sync(remove, parent := room.folder.path / "private")
    await trio.Path(private := parent / os.urandom(8).hex()).mkdir(parents=True)
    yield private
    await run_sync(remove, parent)


def _copy_workspace(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, True, shutil.ignore_patterns(*LITTER))
    target.mkdir(parents=True, exist_ok=True)
    allow_writes(target)  # The task may be installed read-only.


def _set_aside(workspace: Path, kept: Path) -> None:
    if kept.exists():
        remove(workspace)
    else:
        workspace.mkdir(exist_ok=True)  # Without a sandbox, the model can delete it.
        workspace.rename(kept)
    workspace.mkdir()
