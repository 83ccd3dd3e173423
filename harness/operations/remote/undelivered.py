"""Delivers the cancels and releases that a worker missed, once it returns."""

from collections.abc import Callable
from contextlib import suppress

import trio

from harness.operations.remote.link import MAX_DELAY, Address, Link
from harness.operations.remote.wire import MessageTooLarge, Request


class Undelivered:
    """A queue of requests for each Trio run, with a task and a link of its own while it is not empty.

    A stopped session closes its own link, and its commands must still end.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._queue = trio.lowlevel.RunVar[list[Callable[[], Request]] | None]("undelivered", None)

    def add(self, *requests: Callable[[], Request]) -> None:
        if (queue := self._queue.get()) is None:
            self._queue.set(queue := [])
            trio.lowlevel.spawn_system_task(self._deliver, queue, name="deliver cancels")
        queue += requests

    async def _deliver(self, queue: list[Callable[[], Request]]) -> None:
        while queue:
            try:
                async with trio.open_nursery() as nursery:
                    await nursery.start((link := Link(self._address, 0)).maintain)
                    while queue:
                        with suppress(MessageTooLarge):
                            await link.call(queue[0])
                        del queue[0]
                    nursery.cancel_scope.cancel()
            except* Exception:  # The worker is still away, and an error here would end the whole program.
                pass
            await trio.sleep(MAX_DELAY)
        self._queue.set(None)
