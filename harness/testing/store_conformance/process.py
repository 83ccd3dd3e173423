"""A store in a forked process, which a test can use and kill."""

import multiprocessing
import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

import trio

from harness.protocols import Store
from harness.testing.store_conformance.helpers import connected

Other: TypeAlias = Callable[..., Awaitable[Any]]
"""Awaits `function(store, *arguments)` on another instance of the store, given `function, *arguments`."""


@contextmanager
def other_process(make: Callable[[], Store]) -> Iterator[Other]:
    """Enter it outside Trio. A call raises `EOFError` if the process dies."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=trio.run, args=(_serve, make, theirs, ours))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About idle threads.
        process.start()
    theirs.close()

    async def call(*request: object) -> Any:
        ours.send(request)
        await trio.lowlevel.wait_readable(ours)
        returned, raised = ours.recv()
        if raised:
            raise raised
        return returned

    try:
        yield call
    finally:
        ours.close()
        process.kill()
        process.join()


async def _serve(make: Callable[[], Store], pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    async with connected(make()) as store:
        with suppress(EOFError):
            while True:
                await trio.lowlevel.wait_readable(pipe)
                function, *arguments = pipe.recv()
                try:
                    pipe.send((await function(store, *arguments), None))
                except Exception as error:
                    pipe.send((None, error))
