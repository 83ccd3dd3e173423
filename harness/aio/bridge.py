"""Carries calls, and their cancellation, between asyncio loops and one Trio thread.

A side that is cancelled cancels the other, and waits until that has ended. Only a tool that ignores its
cancellation outlives its caller.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any, Generic, ParamSpec, TypeVar

import trio

from harness.errors import ConfigError
from harness.primitives.outcomes import OutcomeUnknown
from harness.util.containment import signal_behind
from harness.util.loops import AWAITER
from harness.util.tracing import keep_trace

T = TypeVar("T")
P = ParamSpec("P")

_SHUTDOWN_GRACE = 0.5

_starting = threading.Lock()


@cache
def _thread(process: int) -> trio.lowlevel.TrioToken:
    """The thread sleeps between calls, and ends with the process. A forked process gets its own."""
    token: Future[trio.lowlevel.TrioToken] = Future()

    async def main() -> None:
        token.set_result(trio.lowlevel.current_trio_token())
        await trio.sleep_forever()

    threading.Thread(target=trio.run, args=(main,), name="harness.aio", daemon=True).start()
    return token.result()


class _TrioTask(Generic[T]):
    """A Trio task that an asyncio task has started."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        if trio.lowlevel.in_trio_task():
            raise ConfigError("harness.aio runs on asyncio: under Trio, use harness itself")
        self.loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self.loop.create_future()
        self._outcome: Future[T] = Future()
        self._scope = trio.CancelScope()
        with _starting:
            self.token = _thread(os.getpid())
        context = copy_context()
        context.run(AWAITER.set, partial(_on_loop, self.loop, copy_context()))
        self.token.run_sync_soon(partial(trio.lowlevel.spawn_system_task, self._run, work, context=context))

    async def result(self) -> T:
        try:
            await asyncio.shield(self.ended)
        except asyncio.CancelledError:
            await self.cancel()
            raise
        return self._outcome.result(0)

    async def cancel(self) -> None:
        self.token.run_sync_soon(self._scope.cancel)
        again = None
        while not self.ended.done():
            try:
                await asyncio.shield(self.ended)
            except asyncio.CancelledError as error:
                again = error
        if again:
            raise again

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            with self._scope:
                self._outcome.set_result(await work())
        except BaseException as error:  # Anything that left a system task would end the thread.
            self._outcome.set_exception(error)
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(self.ended.set_result, None)


async def call(function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Await any of the harness's Trio functions, such as `harness.fork` or a store's methods.

    Cancelling this call cancels the function, and waits until it has ended.
    """
    return await _TrioTask(partial(function, *args, **kwargs)).result()


@asynccontextmanager
async def entered(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Hold `manager` in one Trio task. An exception in the block reaches it as a cancellation."""
    opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    left = trio.Event()

    async def hold() -> None:
        async with manager as value:
            opened.get_loop().call_soon_threadsafe(opened.set_result, value)
            await left.wait()

    task = _TrioTask(hold)
    try:
        either: list[asyncio.Future[Any]] = [opened, task.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            await task.result()
        yield opened.result()
    except BaseException:
        await task.cancel()
        raise
    task.token.run_sync_soon(left.set)
    await task.result()


class Stream(Generic[T]):
    """A stream of events, for asyncio. Cancelling a step loses nothing: an item that races it is kept."""

    def __init__(self, start: Callable[[], AsyncIterator[T]]) -> None:
        self._start = start
        self._items: AsyncIterator[T] | None = None
        self._ready: deque[T] = deque()

    def __aiter__(self) -> "Stream[T]":
        return self

    async def __anext__(self) -> T:
        if not self._ready:
            await call(self._fetch)
        return self._ready.popleft()

    async def aclose(self) -> None:
        """Stop reading, and release the stream's resources."""
        if close := getattr(self._items, "aclose", None):
            await call(close)

    async def _fetch(self) -> None:
        self._items = self._items or self._start()
        self._ready.append(await anext(self._items))


async def _on_loop(
    loop: asyncio.AbstractEventLoop, context: Context, function: Callable[[], Awaitable[Any]]
) -> Any:
    """From Trio, await `function` in a task of `loop`."""
    token, ended = trio.lowlevel.current_trio_token(), trio.Event()
    outcome: Future[Any] = Future()
    tasks: list[asyncio.Task[None]] = []
    function = keep_trace(function)

    async def run() -> None:
        try:
            outcome.set_result(await function())
        except BaseException as error:
            if signal_behind(error) or (isinstance(error, asyncio.CancelledError) and tasks[0].cancelling()):
                raise
            outcome.set_exception(error)

    def start() -> None:
        tasks.append(loop.create_task(run(), context=context.copy()))
        tasks[0].add_done_callback(lambda task: token.run_sync_soon(ended.set))

    loop.call_soon_threadsafe(start)
    try:
        await ended.wait()
    except trio.Cancelled:
        with suppress(RuntimeError), trio.CancelScope(shield=True):
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            await ended.wait()
        if not outcome.done():
            raise
    if not outcome.done():
        # A loop that shuts down cancels its tasks in any order, so the caller's cancellation may be next.
        await trio.sleep(_SHUTDOWN_GRACE)
        raise OutcomeUnknown("its asyncio task was cancelled")
    return outcome.result()
