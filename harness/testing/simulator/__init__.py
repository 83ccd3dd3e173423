"""Runs the real actors, core and store on a mock clock, over a simulated disk, model and outside world.

One plan always gives one trace.
"""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import get_args

from attrs import evolve

from harness.errors import ConfigError
from harness.protocols import ContextBuilder, Disk, Inbox, Store, WakePolicy
from harness.testing.checkers import CHECKERS, Checker
from harness.testing.disk import Fate
from harness.testing.simulator.draw import draw_plan
from harness.testing.simulator.plan import DISK_POINTS, Fault, Life, Plan
from harness.testing.simulator.run import run_plan
from harness.testing.simulator.shrink import shrink
from harness.testing.simulator.trace import Trace


class Simulator:
    """With no arguments it runs the built-in parts. Call its methods from outside Trio.

    `store` makes a new store over the simulated disk, once for each process. `checkers` are run besides
    the guarantees, less those named in `skip`.
    """

    def __init__(
        self,
        *,
        wake_policy: WakePolicy | None = None,
        context_builder: ContextBuilder | None = None,
        inbox: Callable[[Iterable[str]], Inbox] | None = None,
        store: Callable[[Disk], Store] | None = None,
        checkers: Iterable[Checker] = (),
        skip: Iterable[str] = (),
    ) -> None:
        skipped = set(skip)
        if unknown := skipped - {checker.__name__ for checker in CHECKERS}:
            raise ConfigError(f"there is no guarantee {min(unknown)!r} to skip")
        self._parts = {"wake_policy": wake_policy, "context_builder": context_builder, "inbox": inbox}
        self._store = store
        self._checkers = (*(each for each in CHECKERS if each.__name__ not in skipped), *checkers)

    def run(self, plan: Plan) -> Trace:
        """Breaches are in the trace, and are not raised."""
        return run_plan(plan, self._parts, self._store, self._checkers)

    def check(self, plan: Plan) -> Trace:
        """On a breach, raise `AssertionError` with the shrunk plan, its timeline and how to replay it."""
        trace = self.run(plan)
        if not trace.breaches:
            return trace
        broken = trace.breaches[0].guarantee
        small = shrink(plan, lambda each: any(b.guarantee == broken for b in self.run(each).breaches))
        raise AssertionError(self._report(self.run(small)))

    def explore(self, count: int, *, seed: int = 0) -> None:
        """Check the random plans numbered from `seed`."""
        for number in range(seed, seed + count):
            self.check(random_plan(number))

    def sweep(self, plan: Plan, *, depth: int = 1) -> int:
        """Check `plan` with a fault at each of its crash points, and return how many plans that made.

        With `depth=2`, each is followed by a process that redoes the last life and dies at each of its own.
        """
        count = 0
        for each in self.faulted(plan, depth=depth):
            self.check(each)
            count += 1
        return count

    def faulted(self, plan: Plan, *, depth: int = 1) -> Iterator[Plan]:
        """The plans of a sweep."""
        for index, points in enumerate(self.run(plan).points):
            for fault in _faults(points, every_kind=depth == 1):
                lives = list(plan.lives)
                lives[index] = evolve(lives[index], faults=(*lives[index].faults, fault))
                if depth == 1:
                    yield evolve(plan, lives=tuple(lives))
                else:
                    yield from self._followed(plan, lives[: index + 1], plan.lives[index], depth - 1)

    def _followed(self, plan: Plan, lives: list[Life], again: Life, depth: int) -> Iterator[Plan]:
        points = self.run(evolve(plan, lives=(*lives, again))).points[-1]
        for fault in _faults(points, every_kind=False):
            longer = [*lives, evolve(again, faults=(*again.faults, fault))]
            if depth == 1:
                yield evolve(plan, lives=tuple(longer))
            else:
                yield from self._followed(plan, longer, again, depth - 1)

    def _report(self, trace: Trace) -> str:
        command = f"python -m harness.testing.simulator {shlex.quote(trace.plan.to_json())}"
        if any(self._parts.values()) or self._store or self._checkers != tuple(CHECKERS):
            command += f" --simulator {shlex.quote(self._address())}"
        breaches = "\n".join(map(str, trace.breaches))
        return (
            f"{breaches}\n\nPlan:\n{trace.plan.to_json()}\n\n{trace.timeline()}\n\nReplay it with:\n{command}"
        )

    def _address(self) -> str:
        """Where a module keeps this simulator, so that another process can get the same parts."""
        for module in list(sys.modules.values()):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if value is self and getattr(module, "__file__", None):
                    return f"{module.__file__}:{name}"
        return "FILE.py:NAME"


def random_plan(number: int) -> Plan:
    return draw_plan(Random(number))


def _faults(points: Iterable[str], *, every_kind: bool) -> Iterator[Fault]:
    """Dying before a call that changes nothing leaves what dying after it does, so only one is tried.

    Likewise, fates differ only while something is unsynced, and a disk fills only by a write.
    """
    for nth, point in enumerate(points, 1):
        if point not in ("read", "size", "list_folder"):
            yield from (Fault("any", nth, "kill"), Fault("any", nth, "power"))
        if every_kind and point in ("write", "sync", "sync_folder"):
            yield from (Fault("any", nth, "power", fate) for fate in get_args(Fate) if fate != "lost")
        if every_kind and point in DISK_POINTS:
            yield Fault("any", nth, "error")
        if every_kind and point == "write":
            yield Fault("any", nth, "full")
