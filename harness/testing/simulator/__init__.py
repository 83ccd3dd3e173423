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
from harness.testing.simulator.own_tools import OwnTools, calling, recovery_holds, tools_of
from harness.testing.simulator.plan import DISK_POINTS, Fault, Life, Plan
from harness.testing.simulator.probe import check_uses_disk
from harness.testing.simulator.run import run_plan
from harness.testing.simulator.shrink import shrink
from harness.testing.simulator.trace import Trace
from harness.testing.simulator.vary import varied
from harness.util.checks import check_part

_NO_ADDRESS = "FILE.py:NAME"


class Simulator:
    """Runs plans of inputs and faults against the harness, and checks its guarantees.

    With no arguments it runs the built-in parts. Its methods block; call them from outside Trio.

    Args:
        wake_policy: Replaces the default wake policy.
        context_builder: Replaces the default context builder.
        inbox: A function from the logged input ids to an inbox.
        store: Makes a new store over the simulated disk, once for each process.
        tools: Returns a list of `OwnTool`. It is called for each plan, so that their fakes start afresh.
        checkers: Extra checks. Each takes `Evidence` and yields a line per breach, or asserts.
        skip: The names of built-in guarantees to leave unchecked.

    Attributes:
        address: `FILE.py:NAME`, for replay commands. By default, a module variable that holds it is sought.

    Raises:
        ConfigError: A part is invalid, or `skip` names an unknown guarantee.
    """

    def __init__(
        self,
        *,
        wake_policy: WakePolicy | None = None,
        context_builder: ContextBuilder | None = None,
        inbox: Callable[[Iterable[str]], Inbox] | None = None,
        store: Callable[[Disk], Store] | None = None,
        tools: OwnTools | None = None,
        checkers: Iterable[Checker] = (),
        skip: Iterable[str] = (),
    ) -> None:
        skipped = {skip} if isinstance(skip, str) else set(skip)
        if unknown := skipped - {checker.__name__ for checker in CHECKERS}:
            raise ConfigError(f"there is no guarantee {min(unknown)!r} to skip")
        if wake_policy is not None:
            check_part("wake_policy", wake_policy, "wake_at")
        if context_builder is not None:
            check_part("context_builder", context_builder, "build")
        if not (store is None or callable(store)):
            raise ConfigError(f"store must be a function from the simulated disk to a store, not {store!r}")
        if tools is not None:
            tools_of(tools)
            checkers = (recovery_holds, *checkers)
        self._tools = tools
        self._parts = {"wake_policy": wake_policy, "context_builder": context_builder, "inbox": inbox}
        self._store, self._probed = store, False
        self.address: str | None = None
        self._checkers = (*(each for each in CHECKERS if each.__name__ not in skipped), *checkers)

    def run(self, plan: Plan) -> Trace:
        """Run one plan and return its trace. Breaches are listed in the trace, not raised."""
        try:
            return run_plan(plan, self._parts, self._store, self._checkers, self._tools)
        except Exception as error:
            error.add_note(self._replay(plan))
            raise

    def check(self, plan: Plan) -> Trace:
        """Run one plan, and return its trace if every guarantee held.

        Raises:
            AssertionError: On a breach. The message has the shrunk plan, its timeline and a replay command.
        """
        trace = self.run(plan)
        if not trace.breaches:
            return trace
        broken = trace.breaches[0].guarantee
        small = shrink(plan, lambda each: any(b.guarantee == broken for b in self.run(each).breaches))
        raise AssertionError(self._report(self.run(small)))

    def random_plan(self, number: int) -> Plan:
        """Return the random plan with this number, as `explore` and the soak check it.

        Raises:
            ConfigError: The store ignores the simulated disk.
        """
        self._probe_store()
        plan = random_plan(number)
        return calling(self._tools, plan, Random(number)) if self._tools else plan

    def explore(self, count: int, *, seed: int = 0) -> None:
        """Check `count` random plans, numbered from `seed`.

        Raises:
            AssertionError: On the first breach, as for `check`.
            ConfigError: The store ignores the simulated disk.
        """
        for number in range(seed, seed + count):
            self.check(self.random_plan(number))

    def sweep(self, plan: Plan, *, depth: int = 1) -> int:
        """Check a plan with a fault at each of its crash points.

        Args:
            plan: The plan to add faults to.
            depth: With 2, each crash is followed by a process that repeats the last life and crashes at each
                of its own points.

        Returns:
            The number of plans checked.

        Raises:
            AssertionError: On the first breach, as for `check`.
            ConfigError: `depth` is less than 1, or the store ignores the simulated disk.
        """
        count = 0
        for each in self.faulted(plan, depth=depth):
            self.check(each)
            count += 1
        return count

    def faulted(self, plan: Plan, *, depth: int = 1) -> Iterator[Plan]:
        """Yield the plans that `sweep` would check. The arguments are the same."""
        if depth < 1:
            raise ConfigError(f"depth must be at least 1, not {depth}")
        self._probe_store()
        for index, points in enumerate(self.run(plan).points):
            for fault in _faults(points, every_kind=depth == 1):
                lives = list(plan.lives)
                lives[index] = evolve(lives[index], faults=(*lives[index].faults, fault))
                if depth == 1:
                    yield evolve(plan, lives=tuple(lives))
                else:
                    yield from self._followed(plan, lives[: index + 1], plan.lives[index], depth - 1)

    def replay_command(self, plan: Plan | int) -> str:
        """Return the shell command that replays a plan, or the random plan with that number."""
        given = plan.to_json() if isinstance(plan, Plan) else str(plan)
        command = [sys.executable, "-m", "harness.testing.simulator", given]
        if any(self._parts.values()) or self._store or self._checkers != tuple(CHECKERS):
            command += ["--simulator", self.address or self._variable() or _NO_ADDRESS]
        return shlex.join(command)

    def _probe_store(self) -> None:
        if self._store and not self._probed:
            check_uses_disk(self._store)
            self._probed = True

    def _followed(self, plan: Plan, lives: list[Life], again: Life, depth: int) -> Iterator[Plan]:
        points = self.run(evolve(plan, lives=(*lives, again))).points[-1]
        for fault in _faults(points, every_kind=False):
            longer = [*lives, evolve(again, faults=(*again.faults, fault))]
            if depth == 1:
                yield evolve(plan, lives=tuple(longer))
            else:
                yield from self._followed(plan, longer, again, depth - 1)

    def _report(self, trace: Trace) -> str:
        breaches, plan = "\n".join(map(str, trace.breaches)), trace.plan
        return f"{breaches}\n\nPlan:\n{plan.to_json()}\n\n{trace.timeline()}\n\n{self._replay(plan)}"

    def _replay(self, plan: Plan) -> str:
        lead = "Replay it"
        if (command := self.replay_command(plan)).endswith(_NO_ADDRESS):
            lead = "Keep the simulator in a module-level variable NAME of FILE.py, and replay it"
        return f"{lead} with:\n{command}"

    def _variable(self) -> str | None:
        """Find the module variable that holds this simulator, so that another process can load it."""
        for module in list(sys.modules.values()):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if value is self and getattr(module, "__file__", None):
                    return f"{module.__file__}:{name}"
        return None


def random_plan(number: int) -> Plan:
    return varied(draw_plan(random := Random(number), service=number % 3 == 2), random)


def _faults(points: Iterable[str], *, every_kind: bool) -> Iterator[Fault]:
    """Yield the distinct faults for these crash points.

    A crash before a read-only call equals a crash after it, so only one is tried. Likewise, fates differ only
    while data is unsynced, and only a write can fill the disk.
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
