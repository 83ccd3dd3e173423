"""For tests with several hosts on one store."""

import trio

import harness
from harness.stores.relays import MemoryRelay


def host_on(store, desk, **options):
    return harness.Host(store, desk, **{"resume": False, "detach_timeout": 0} | options)


class Tapped(MemoryRelay):
    """Keeps the messages, and delivers each as often as `copies` says."""

    def __init__(self, copies=lambda message: 1):
        super().__init__()
        self.copies, self.posted = copies, []

    async def post(self, address, message):
        self.posted.append(message)
        await trio.lowlevel.checkpoint()
        for _ in range(self.copies(message)):
            await super().post(address, message)


async def next_of(reader, *kinds):
    with trio.fail_after(60):
        async for event in reader:
            if event.type in kinds:
                return event.type, event.text
    raise AssertionError("the stream ended")
