"""One simulated process is one `trio.run`. All use of Trio's private names is here.

A cancellation is no crash, as shielded clean-up would still write. So the world is cut off first, and only
then is every task unwound, shielded or not.
"""

import gc
import logging
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
import trio.testing
from trio._core import _run

from harness.testing.disk import Crashed
from harness.testing.simulator.world import World
from harness.util.retries import logger

HORIZON = 10**7
"""In seconds. Every operation has a deadline, so a process that lives longer is stuck."""


def run_process(world: World, main: Callable[[], Awaitable[None]]) -> None:
    scheduler: Any = _run
    before, collecting = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, gc.isenabled()
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(f"{world.plan.seed}/{world.life}")
    gc.disable()  # Finalizers of async generators are tasks, and would start at times that no plan sets.
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # The faults are simulated, so their warnings would mislead.
    try:
        trio.run(_supervise, world, main, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = before
        logger.setLevel(level)
        if collecting:
            gc.enable()


async def _supervise(world: World, main: Callable[[], Awaitable[None]]) -> None:
    async def live() -> None:
        try:
            await main()
        except BaseException as error:
            if _holds(error, (KeyboardInterrupt, SystemExit)):
                world.end()
                raise
            if not world.dead:
                world.give_up(f"process {world.life} raised {_describe(error)}")
        world.end()

    with suppress(Crashed):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(live)
            try:
                with trio.move_on_after(HORIZON):
                    await world.died.wait()
                world.give_up(f"process {world.life} hangs")
            finally:
                world.end()
                nursery.cancel_scope.cancel()
                while nursery.child_tasks:
                    _unshield(nursery)
                    await trio.lowlevel.cancel_shielded_checkpoint()


def _unshield(nursery: trio.Nursery) -> None:
    for task in nursery.child_tasks:
        status: Any = task._cancel_status
        while status is not None:
            if status._scope.shield:
                status._scope.shield = False
            status = status.parent
        for inner in task.child_nurseries:
            _unshield(inner)


def _holds(error: BaseException, kinds: tuple[type[BaseException], ...]) -> bool:
    return bool(error.subgroup(kinds)) if isinstance(error, BaseExceptionGroup) else isinstance(error, kinds)


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {frame.name}, line {frame.lineno})"
