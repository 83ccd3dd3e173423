"""Reaches Trio from code that does not run on it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from threading import Thread
from typing import Any, TypeAlias, TypeVar

import trio

from harness.errors import ConfigError

T = TypeVar("T")

Awaiter: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
AWAITER: ContextVar[Awaiter] = ContextVar("awaiter", default=lambda call: call())
"""Where async functions run. The asyncio bridge sends them to its caller's loop."""


def require_trio() -> None:
    if not trio.lowlevel.in_trio_task():
        raise ConfigError("this API runs on Trio: under asyncio, use harness.aio")


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` in a thread, since this one may have a loop already. Ctrl-C cancels it, and waits."""
    from concurrent.futures import Future

    scope = trio.CancelScope()
    token: Future[trio.lowlevel.TrioToken] = Future()
    outcome: Future[T] = Future()

    async def main() -> T:
        token.set_result(trio.lowlevel.current_trio_token())
        with scope:
            return await work()
        raise KeyboardInterrupt

    def run() -> None:
        try:
            outcome.set_result(trio.run(main))
        except BaseException as error:
            outcome.set_exception(error)

    # A `ThreadPoolExecutor` would refuse the work once the program's main thread has ended.
    (thread := Thread(target=copy_context().run, args=[run], name="harness")).start()
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            with suppress(trio.RunFinishedError):
                token.result().run_sync_soon(scope.cancel)
        thread.join()
