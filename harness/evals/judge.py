"""Tells a verifier's own fault from a wrong answer.

A verifier is trusted once it has passed an answer and failed the untouched workspace. Until then, its
verdict is compared with its verdict on the reference solution or the untouched workspace.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

import trio
from attrs import define, evolve, field

from harness.evals.grading import PASSES_UNTOUCHED, problem_when_solved, verify, verify_untouched
from harness.evals.scripts import Room
from harness.evals.tasks import SOLUTION, Task
from harness.evals.trials import Verdict

T = TypeVar("T")


@define
class Judge:
    timeout: float
    passable: set[str] = field(factory=set)
    """The tasks that some trial has passed."""
    _found: dict[tuple[str, str], Any] = field(factory=dict)
    _locks: dict[str, trio.Lock] = field(factory=lambda: defaultdict(trio.Lock))

    async def verdict(self, task: Task, room: Room, answer: str) -> Verdict:
        verdict = await verify(task, room, answer, self.timeout)
        if task.name in self.passable or verdict.passed is None:
            return verdict
        if verdict.passed:
            if (await self._once(verify_untouched, "untouched", task, room)).passed:
                return evolve(verdict, passed=None, reason=PASSES_UNTOUCHED)
            self.passable.add(task.name)
        elif task.has(SOLUTION):
            problem = await self._once(problem_when_solved, "solved", task, room)
            return evolve(verdict, doubtful=bool(problem), reason=problem or verdict.reason)
        elif verdict.cut_short:
            untouched = await self._once(verify_untouched, "untouched", task, room)
            return evolve(verdict, doubtful=untouched.cut_short)
        return verdict

    async def _once(
        self, check: Callable[[Task, Room, float], Awaitable[T]], name: str, task: Task, like: Room
    ) -> T:
        """Run a check once for each task, in a folder of its own."""
        async with self._locks[task.name]:
            if (task.name, name) not in self._found:
                folder = like.folder.output.folder("checks", task.name, name)
                room = evolve(like, folder=folder, home=folder.path / "home")
                self._found[task.name, name] = await check(task, room, self.timeout)
        return cast(T, self._found[task.name, name])
