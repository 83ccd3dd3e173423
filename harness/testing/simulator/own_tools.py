"""A user's own tools in a plan. Their real code runs, and is judged by the recovery that it declares."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from attrs import evolve, frozen

from harness.errors import ConfigError, ServiceUnavailable
from harness.operations.checking import checked_outcome
from harness.parts import tools_from
from harness.primitives.outcomes import error_outcome
from harness.protocols import Job, JsonObject, Operation, Outcome, Tool
from harness.records.operations import Transition
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Finished, Observation
from harness.testing.simulator.outside import RECOVERIES
from harness.testing.simulator.plan import Plan, PlannedCall
from harness.testing.simulator.world import World
from harness.tools.function import FunctionTool, tool

_TAKEN = (*RECOVERIES, "agent", "Recall")
_REPORT: ContextVar[Callable[[str], None] | None] = ContextVar("report an effect", default=None)


@frozen
class OwnTool:
    """A tool for the simulator to call."""

    tool: Tool | Callable[..., object]
    """A function or a `Tool`, as `Agent` takes it."""
    arguments: Sequence[JsonObject] = ({},)
    """The arguments that random plans choose from."""


OwnTools: TypeAlias = Callable[[], Sequence[OwnTool]]


def effect(name: str) -> None:
    """Tell the simulator that a tool has just done something which its call must not do again.

    Call it from the tool, or from your fake of a service, right after the change. The process may crash
    there. Outside a simulation, it does nothing.

    Args:
        name: What was done. It is a breach if two runs of one call report the same name.
    """
    if report := _REPORT.get():
        report(name)


@frozen(kw_only=True)
class _Ran(Observation):
    """A run of the tool began or, with a `name`, had an effect."""

    operation: Operation
    run: int
    on_disk: int
    name: str | None = None


def recovery_holds(evidence: Evidence) -> Iterator[str]:
    """A tool runs once its start is durable, and again only if it declares that. No effect is repeated."""
    seen, moves = evidence.seen(_Ran), evidence.logged(Transition)
    for ran in seen:
        if not any(seq <= ran.on_disk and move.id == ran.operation.id for seq, move in moves):
            yield f"call {ran.operation.id} ran before its start was on disk"
    runs = dict.fromkeys((each.operation.id, each.operation.recovery, each.name, each.run) for each in seen)
    for (call, recovery, name), count in Counter(each[:3] for each in runs).items():
        if count > 1 and name is not None:
            yield f"call {call} declares the recovery {recovery!r}, and had the effect {name!r} {count} times"
        elif count > 1 and recovery == "report":
            yield f"call {call} is not safe to repeat, and ran {count} times"


def tools_of(make: OwnTools) -> dict[str, tuple[Tool, Sequence[JsonObject]]]:
    """Each tool and its arguments, by its name. Raises `ConfigError`."""
    given = make() if callable(make) else None
    if not (isinstance(given, list | tuple) and all(isinstance(each, OwnTool) for each in given)):
        raise ConfigError("tools must be a function that returns a list of OwnTool")
    found = {}
    for own, made in zip(given, tools_from([each.tool for each in given]), strict=True):
        if not isinstance(made, Tool):
            raise ConfigError(f"{own.tool!r:.80} needs a connection, which the simulator cannot give it")
        if (name := made.spec.name) in _TAKEN:
            raise ConfigError(f"the simulator has a tool named {name}: give yours another name")
        if not (own.arguments and all(isinstance(each, dict) for each in own.arguments)):
            raise ConfigError(f"the arguments for {name} must be a list of one or more dicts")
        found[name] = _without_thread(made), own.arguments
    return found


def _without_thread(made: Tool) -> Tool:
    """A sync function runs on the event loop, and so takes no simulated time."""
    if not isinstance(made, FunctionTool) or inspect.iscoroutinefunction(made.__wrapped__):
        return made

    @wraps(made, updated=())
    async def inline(*args: Any, **kwargs: Any) -> Any:
        return await value if inspect.isawaitable(value := made(*args, **kwargs)) else value

    return tool(inline)


def calling(make: OwnTools, plan: Plan, random: Random) -> Plan:
    """Turn about half of a plan's calls into calls of these tools."""
    choices = [(name, each) for name, (_, arguments) in tools_of(make).items() for each in arguments]

    def swapped(call: PlannedCall) -> PlannedCall:
        if not choices or call.tool not in RECOVERIES or random.randrange(2):
            return call
        name, arguments = random.choice(choices)
        return PlannedCall(name, wire_id=call.wire_id, arguments=json.dumps(arguments))

    answers = (evolve(answer, calls=tuple(map(swapped, answer.calls))) for answer in plan.answers)
    return evolve(plan, answers=tuple(answers))


@contextmanager
def watching(make: OwnTools | None, world: World) -> Iterator[list[Tool]]:
    """The tools for one plan, with a real directory for the evidence of those that re-attach."""
    if make is None:
        yield []
        return
    with TemporaryDirectory(prefix="harness-simulator-") as folder:
        yield [_Watched(made, world, Path(folder)) for made, _ in tools_of(make).values()]


class _Watched:
    """A tool that is its own executor."""

    def __init__(self, inner: Tool, world: World, folder: Path) -> None:
        self._inner, self._world, self._folder = inner.executor, world, folder
        self.spec, self.translate, self.executor = inner.spec, inner.translate, self
        self.type, self.version, self.recovery = self._inner.type, self._inner.version, self._inner.recovery

    async def run(self, job: Job) -> Outcome:
        world, session, operation = self._world, job.session.session_id, job.operation
        life, run, machine = world.life, len(world.observations), world.process.machine

        def note(name: str | None) -> None:
            # A dead process's last step is noted too, since the user's fake has felt it.
            where: dict[str, Any] = {"at": round(world.time, 3), "life": life, "session": session}
            on_disk = world.on_disk(session)
            world.observations.append(_Ran(**where, operation=operation, run=run, on_disk=on_disk, name=name))
            did = "runs" if name is None else f"has the effect {name!r}"
            world.remark(session, f"{self.spec.name} {operation.id} {did}")
            world.point("start" if name is None else "finish")

        world.alive()
        note(None)
        # A power loss takes the evidence, and another machine has none.
        job.directory = self._folder / f"{machine}.{world.boots[machine]}" / operation.key
        before = _REPORT.set(note)
        try:
            outcome = await checked_outcome(await self._inner.run(job), job.session)
        except Exception as error:
            if isinstance(error, ServiceUnavailable) and self.recovery == "reattach":
                raise
            outcome = error_outcome(error)
        finally:
            _REPORT.reset(before)
        if outcome.wait is None and outcome.status != "canceled":
            world.see(Finished, session, operation=operation, outcome=outcome, kept=False)
        world.point("finish")
        return outcome
