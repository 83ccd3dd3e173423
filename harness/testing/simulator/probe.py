"""Finds out whether a user's store keeps its logs on the disk that it is given."""

from collections.abc import Callable
from contextlib import suppress

import trio

from harness.errors import ConfigError, SessionNotFound
from harness.protocols import Commit, Disk, Store
from harness.records.log import Closed
from harness.testing.disk import DiskCall, SimulatedDisk

_SESSION = "disk-probe"


def check_uses_disk(make: Callable[[Disk], Store]) -> None:
    """No fault can strike a store that keeps its logs elsewhere, so it would pass without being tested.

    Raises:
        ConfigError: An append wrote nothing to the disk, or its commit is also found on a blank one.
    """
    if problem := trio.run(_probe, make):
        raise ConfigError(
            f"the store ignores the simulated disk: {problem}. It must do all its I/O through the Disk "
            "that it is given; test any other store with StoreConformance"
        )


async def _probe(make: Callable[[Disk], Store]) -> str | None:
    calls: list[DiskCall] = []
    store = make(SimulatedDisk(hook=calls.append))
    owner = await store.acquire(_SESSION, create=True)
    try:
        calls.clear()
        await store.append(owner, Commit(1, 0, (Closed("done"),)))
        if not any(call.name == "write" for call in calls):
            return "an append wrote nothing to it"
        if any(info.id == _SESSION for info in await make(SimulatedDisk()).sessions()):
            return "a session is still there when the disk is swapped for a blank one"
        return None
    finally:
        await store.release(owner)
        with suppress(SessionNotFound):
            await store.delete(_SESSION)
