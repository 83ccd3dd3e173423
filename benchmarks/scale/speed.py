"""Measures turns per second, and how long a session stalls when its machine fails."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import harness.temporal
from benchmarks.scale import orders
from benchmarks.scale.fleet import Fleet, read, until
from harness import aio
from harness.agent import StoreSource

Sessions = aio.Host | harness.temporal.Client

TURNS = 20
"""Turns per session."""


async def turns_a_second(host: Sessions, at_once: int, seconds: float) -> float:
    """Start new sessions for `seconds`, and count until the last has ended."""

    async def lane() -> int:
        turns = 0
        while time.monotonic() < start + seconds:
            await host.send(session := secrets.token_hex(8), f"spin {TURNS}")
            turns += (await host.wait(session)).turns
        return turns

    start = time.monotonic()
    return sum(await asyncio.gather(*(lane() for _ in range(at_once)))) / (time.monotonic() - start)


def host_on(store: StoreSource, folder: Path) -> aio.Host:
    agent = orders.agent("here", folder)
    return aio.Host(store, lambda session_id: agent, resume=False)


async def failover(fleet: Fleet, sessions: int, end: Callable[[Fleet, str], Awaitable[None]]) -> list[float]:
    """For each session, the seconds from its worker's end to its first commit on another."""
    ids = [f"s{number}" for number in range(sessions)]
    await fleet.start_sandbox()
    first = await fleet.start_machine()
    try:
        command = "until [ -e go ] || [ ! -d sandbox ]; do sleep 1; done"
        await asyncio.gather(*(fleet.client.send(id, f"run {command}") for id in ids))
        await fleet.start_machine()
        seen = [await until(partial(_running_at, fleet, id)) for id in ids]
        began = time.time()
        await end(fleet, first)
    finally:
        (fleet.folder / "go").touch()
    await until(partial(_all_done, fleet))
    logs = [await read(fleet.store, id, after) for id, after in zip(ids, seen, strict=True)]
    return [log[0].at - began for log in logs]


async def _running_at(fleet: Fleet, session: str) -> int | None:
    log = await read(fleet.store, session)
    return len(log) if any(event.type == "operation" for event in log) else None


async def _all_done(fleet: Fleet) -> bool:
    return all(info.closed == "done" for info in await aio.call(fleet.store.sessions))
