"""Keeps connections up while their users wind down."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import trio

from harness.util.exceptions import ungrouped

T = TypeVar("T")


@asynccontextmanager
async def enter_shielded(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Hold `manager` in a task that neither the block's exception nor its cancellation reaches."""
    # `Nursery.start` would wait for ever on a shielded task, if it were cancelled just before `started`.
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
