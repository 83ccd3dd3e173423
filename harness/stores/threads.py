"""The threads in which stores wait for the disk.

They are not Trio's default pool, which slow tools can fill. `trio.to_thread` would also go through the event
loop between any two jobs, and with many sessions, passing the GIL to and fro then costs more than the jobs.
Here a thread takes the next job by itself, and one wake-up of the loop delivers every result that is ready.
"""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import outcome
import trio
from trio.lowlevel import Abort, Task

T = TypeVar("T")

THREADS = 32


class _Pool:
    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._lock = threading.Lock()
        self._busy = 0
        self._waiting: deque[tuple[Task, Callable[[], Any]]] = deque()
        self._finished: list[tuple[Task, outcome.Outcome[Any]]] = []

    def submit(self, task: Task, work: Callable[[], Any]) -> None:
        with self._lock:
            if self._busy == THREADS:
                self._waiting.append((task, work))
            else:
                trio.lowlevel.start_thread_soon(partial(self._serve, task, work), lambda _: None)
                self._busy += 1

    def withdraw(self, task: Task, work: Callable[[], Any], _raise_cancel: object) -> Abort:
        with self._lock:
            if (task, work) not in self._waiting:
                return Abort.FAILED
            self._waiting.remove((task, work))
            return Abort.SUCCEEDED

    def _serve(self, task: Task, work: Callable[[], Any]) -> None:
        more = True
        while more:
            result = outcome.capture(work)
            with self._lock:
                first = not self._finished
                self._finished.append((task, result))
                if more := bool(self._waiting):
                    task, work = self._waiting.popleft()
                else:
                    self._busy -= 1
            if first:
                self._token.run_sync_soon(self._deliver)

    def _deliver(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, []
        for task, result in finished:
            trio.lowlevel.reschedule(task, result)


_pool = trio.lowlevel.RunVar[_Pool | None]("store threads", None)


@trio.lowlevel.enable_ki_protection
async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread, and return its result. Once it has started, cancellation waits for it."""
    await trio.lowlevel.checkpoint_if_cancelled()
    if (pool := _pool.get()) is None:
        _pool.set(pool := _Pool())
    pool.submit(task := trio.lowlevel.current_task(), work)
    result: T = await trio.lowlevel.wait_task_rescheduled(partial(pool.withdraw, task, work))
    return result
