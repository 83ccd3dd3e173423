"""Runs the simulated processes. Each is a Trio run of its own, and the plan's seed decides whose turn it is.

A cancellation is no crash, as shielded clean-up would still write. So the world is cut off first, and only
then is every task unwound, shielded or not.
"""

import logging
import math
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from random import Random
from types import SimpleNamespace

import trio

from harness.testing.disk import Crashed
from harness.testing.simulator.stepping import SteppedRun, deterministic_scheduling, seed_scheduling, unshield
from harness.testing.simulator.world import Process, World
from harness.util import sources
from harness.util.retries import logger

HORIZON = 10**7
"""In seconds. Every operation has a deadline, so a process that lives longer is stuck."""
SERVICE_HORIZON = 5000
"""The same where leases or a link keep a process busy, so that waiting costs real time."""
MOST_TICKS = 100_000
"""Processes that take more turns than this while no time passes are spinning."""


class Scheduler:
    def __init__(self, world: World) -> None:
        self._world = world
        self._runs: dict[Process, SteppedRun] = {}
        self._random = Random(world.plan.seed)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Give the real clock source the simulated machines' clocks. Every process ends with the block."""
        world = self._world
        uptime = SimpleNamespace(perf_counter=lambda: world.time, clock_gettime=lambda clock: world.time)
        with ExitStack() as stack:
            stack.enter_context(deterministic_scheduling())
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)  # Warnings of simulated faults would mislead.
            for name, module in {
                "time": SimpleNamespace(time=world.now, CLOCK_MONOTONIC=0, **vars(uptime)),
                "os": SimpleNamespace(urandom=lambda size: next(world.ids).to_bytes(size)),
                "random": SimpleNamespace(random=world.random),
            }.items():
                stack.enter_context(replaced(sources, name, module))
            try:
                yield
            finally:
                for process in self._runs:
                    world.kill(process)
                self.run(lambda: not self._runs)

    def start(self, process: Process, main: Callable[[], Awaitable[None]], *, lasting: bool = False) -> None:
        """A `lasting` process may live for any time, because the simulation ends it."""
        world = self._world
        horizon = math.inf if lasting else SERVICE_HORIZON if world.plan.is_service else HORIZON
        origin = self._random.uniform(10_000, 200_000) if world.plan.is_service else 0  # As Trio's own clock.
        seed_scheduling(f"{world.plan.seed}/{process.life}")
        self._runs[process] = SteppedRun(partial(_supervise, world, main, horizon), world.time, origin)

    def finish(self, *processes: Process) -> None:
        self.run(lambda: not any(each in self._runs for each in processes))

    def sleep(self, seconds: float) -> None:
        over: list[bool] = []
        self._world.at(self._world.time + seconds, None, lambda: over.append(True))
        self.run(lambda: bool(over))

    def run(self, until: Callable[[], bool]) -> None:
        world, ticks = self._world, 0
        while not until():
            due = {each: self._due_at(each, run) for each, run in self._runs.items()}
            if ready := [each for each, time in due.items() if time <= world.time]:
                self._advance(
                    ready[self._random.randrange(len(ready)) if ready[1:] else 0], ticks := ticks + 1
                )
            else:
                before = world.time
                world.pass_time(min(due.values(), default=math.inf))
                ticks *= world.time == before

    def _due_at(self, process: Process, run: SteppedRun) -> float:
        time = -math.inf if process.callbacks else run.due_at
        return time if process.dead else max(time, self._world.back_at("process", process))

    def _advance(self, process: Process, ticks: int) -> None:
        world, run = self._world, self._runs[process]
        world.enter(process)
        if ticks > MOST_TICKS:
            world.give_up(f"process {process.life} spins: it never waits")
        run.advance(world.time, process.callbacks)
        if run.finished:
            del self._runs[process]
            world.note_missed_faults()
            if run.error and (leaving := _first(run.error, (KeyboardInterrupt, SystemExit))):
                raise leaving


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


async def _supervise(world: World, main: Callable[[], Awaitable[None]], horizon: float) -> None:
    async def live() -> None:
        try:
            await main()
        except BaseException as error:
            if _first(error, (KeyboardInterrupt, SystemExit)):
                world.end()
                raise
            if not world.dead:
                world.give_up(f"process {world.life} raised {_describe(error)}")
        world.end()

    with suppress(Crashed):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(live)
            try:
                with trio.move_on_after(horizon):
                    await world.process.died.wait()
                world.give_up(f"process {world.life} hangs")
            finally:
                world.give_up(f"a system task of process {world.life} raised")  # Unless it is dead already.
                nursery.cancel_scope.cancel()
                while nursery.child_tasks:
                    unshield(nursery)
                    await trio.lowlevel.cancel_shielded_checkpoint()


def _first(error: BaseException, kinds: tuple[type[BaseException], ...]) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_first(each, kinds) for each in error.exceptions)), None)
    if isinstance(error, trio.TrioInternalError) and error.__cause__:
        return _first(error.__cause__, kinds)
    return error if isinstance(error, kinds) else None


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.name}, line {frame.lineno})"
