"""Reads a log one commit at a time, and keeps its place when a read is cancelled."""

import weakref
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from contextvars import copy_context
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class LogCursor(Generic[T]):
    """A cancellation would finish the store's generator, so a background task iterates over it instead.

    Readers have no block to hold that task, so it is a system task. It ends with the log, with `aclose`, or
    when the cursor is garbage collected.
    """

    def __init__(self, commits: AsyncGenerator[T, None]) -> None:
        send, self._receive = trio.open_memory_channel[T | BaseException | None](0)
        self._scope, self._ended = trio.CancelScope(), trio.Event()
        trio.lowlevel.spawn_system_task(
            _pump, commits, send, self._scope, self._ended, context=copy_context()
        )
        self._finalizer = weakref.finalize(
            self, _cancel_soon, trio.lowlevel.current_trio_token(), self._scope
        )

    async def next(self) -> T | None:
        """The next commit, or `None` at the end of the log."""
        if isinstance(read := await self._receive.receive(), BaseException):
            raise read
        return read

    async def aclose(self) -> None:
        self._finalizer.detach()
        self._scope.cancel()
        await self._ended.wait()


async def _pump(
    commits: AsyncGenerator[T, None],
    send: trio.MemorySendChannel[T | BaseException | None],
    scope: trio.CancelScope,
    ended: trio.Event,
) -> None:
    with scope, send:
        last: BaseException | None = None
        try:
            async with aclosing(commits):
                async for commit in commits:
                    await send.send(commit)
        except BaseException as error:  # Anything that left a system task would end the Trio run.
            last = error
        await send.send(last)
    ended.set()


def _cancel_soon(token: trio.lowlevel.TrioToken, scope: trio.CancelScope) -> None:
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(scope.cancel)
