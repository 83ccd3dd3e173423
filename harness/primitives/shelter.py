"""Keeps connections up while their users wind down."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import trio

from harness.primitives.errors import ungrouped

T = TypeVar("T")


@asynccontextmanager
async def sheltered(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Hold `manager` in a task that neither the block's exception nor its cancellation reaches."""
    left = trio.Event()

    async def hold(task_status: trio.TaskStatus[T]) -> None:
        with trio.CancelScope() as scope:
            async with manager as value:
                scope.shield = True
                task_status.started(value)
                await left.wait()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            try:
                yield await nursery.start(hold)
            finally:
                left.set()
