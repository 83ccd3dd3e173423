"""Connects the parts that hold connections, and shares them between sessions."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Generic, TypeVar

import trio

from harness.errors import ServiceUnavailable
from harness.protocols import Connectable
from harness.util.exceptions import ungrouped
from harness.util.retries import retrying

T = TypeVar("T")

CONNECT_TIMEOUT = 10
"""A server that does not answer is tried again until this many seconds have passed, and then once more."""


class Shared(Generic[T]):
    """A part that each user connects for itself, unless a connection is being held for all of them."""

    def __init__(self, part: T | Connectable[T]) -> None:
        self._part = part
        self._held: dict[trio.lowlevel.TrioToken, T] = {}

    async def enter(self, stack: AsyncExitStack) -> T:
        """Return the connected part. A new connection lasts until `stack` closes."""
        if (held := self._held.get(trio.lowlevel.current_trio_token())) is not None:
            return held
        if isinstance(self._part, Connectable):
            connect = self._part.connect
            return await retrying(
                lambda: stack.enter_async_context(enter_shielded(connect())),
                CONNECT_TIMEOUT,
                when=lambda error: isinstance(error, ServiceUnavailable),
            )
        return self._part

    async def hold(self, stack: AsyncExitStack) -> T:
        """Like `enter`, and every `enter` in this Trio run gets the same connection until `stack` closes."""
        run = trio.lowlevel.current_trio_token()
        self._held[run] = connected = await self.enter(stack)
        stack.callback(self._held.pop, run, None)
        return connected


@asynccontextmanager
async def enter_shielded(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Hold `manager` in a task that the block's exceptions and cancellation do not reach.

    A connection thus stays up while its users shut down.
    """
    # `Nursery.start` would wait forever on a shielded task, if it were cancelled just before `started`.
    send, receive = trio.open_memory_channel[T](1)
    left = trio.Event()

    async def hold() -> None:
        with trio.CancelScope() as scope:
            async with manager as value:
                scope.shield = True
                send.send_nowait(value)
                await left.wait()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hold)
            try:
                yield await receive.receive()
            finally:
                left.set()
