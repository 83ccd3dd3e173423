"""A Trio run that is advanced by hand, so that several can share a thread.

Each run has its own clock, system tasks and run variables, as a real process has. A run that is not advanced
is paused: its timers fall due, and nothing of it runs. All use of Trio's private names is here.
"""

# ruff: noqa: SLF001

import gc
import math
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import trio
from trio._core import _run

_trio: Any = _run
_library: Any = _trio.sniffio_library


class _Clock(trio.abc.Clock):
    def __init__(self, now: float) -> None:
        self.now, self.deadline = now, math.inf

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        self.deadline = deadline
        return deadline - self.now


class SteppedRun:
    """Runs `main` from the simulated time `began`, at which the run's own clock reads `origin`."""

    def __init__(self, main: Callable[[], Awaitable[None]], began: float, origin: float) -> None:
        self.finished = False
        self.error: BaseException | None = None
        self._clock, self._lead = _Clock(origin), origin - began
        self._outer_hooks = sys.get_asyncgen_hooks()
        self._runner = _trio.setup_runner(self._clock, (), False, True)
        self._runner.ki_manager.close()  # Ctrl-C is for the whole simulation.
        self._hooks = sys.get_asyncgen_hooks()
        self._ticks = _trio.unrolled_run(self._runner, main, (), host_uses_signal_set_wakeup_fd=True)
        try:
            next(self._ticks)
        finally:
            self._leave()

    @property
    def due_at(self) -> float:
        """The simulated time at which the run next has something to do."""
        runner = self._runner
        return -math.inf if runner.runq or runner.entry_queue.queue else self._clock.deadline - self._lead

    def advance(self, time: float, callbacks: list[Callable[[], object]]) -> None:
        """Call and remove `callbacks` inside the run, and then give each task that is ready one step."""
        runner, clock = self._runner, self._clock
        due = clock.deadline if clock.deadline - self._lead <= time else 0  # Despite rounding.
        clock.now = max(clock.now, time + self._lead, due)
        _trio.GLOBAL_RUN_CONTEXT.runner, _library.name = runner, "trio"
        sys.set_asyncgen_hooks(*self._hooks)
        try:
            while callbacks:
                callbacks.pop(0)()
            self._ticks.send(runner.io_manager.get_events(0) if runner.entry_queue.queue else [])
        except StopIteration:
            self.finished, self.error = True, getattr(runner.main_task_outcome, "error", None)
        except trio.TrioInternalError as error:
            self.finished, self.error = True, error
        finally:
            self._leave()

    def _leave(self) -> None:
        _trio.GLOBAL_RUN_CONTEXT.__dict__.clear()
        _library.name = None
        sys.set_asyncgen_hooks(*self._outer_hooks)


@contextmanager
def deterministic_scheduling() -> Iterator[None]:
    before, collecting = _trio._ALLOW_DETERMINISTIC_SCHEDULING, gc.isenabled()
    _trio._ALLOW_DETERMINISTIC_SCHEDULING = True
    gc.disable()  # Finalizers of async generators are tasks, and would start at times that no plan sets.
    try:
        yield
    finally:
        _trio._ALLOW_DETERMINISTIC_SCHEDULING = before
        if collecting:
            gc.enable()


def seed_scheduling(seed: str) -> None:
    _trio._r.seed(seed)


def unshield(nursery: trio.Nursery) -> None:
    for task in nursery.child_tasks:
        status: Any = task._cancel_status
        while status is not None:
            if status._scope.shield:
                status._scope.shield = False
            status = status.parent
        for inner in task.child_nurseries:
            unshield(inner)
