"""Sends messages to a resting session, opening it anew for each, and prints the mean time."""

import json
import os
import signal
import statistics
import sys
import time

import trio

import harness
from benchmarks.overhead.programs.common import AGAIN, MODEL, given

MESSAGES = 70
"""Enough that a snapshot is written among them, so the mean counts every length of tail."""


async def main(way: str, store: str) -> None:
    agent = harness.Agent(
        f"openai/{MODEL}",
        store=store,
        workspace="/",
        settings=harness.Settings(context_window=given().window),
    )
    async with agent, harness.Host(store, lambda _: agent, resume=False) as host:

        async def message(session: str) -> float:
            began = time.perf_counter()
            if way == "agent":
                await agent.run(AGAIN, session=session)
            else:
                await host.send(session, AGAIN)
                await host.wait(session)
            return time.perf_counter() - began

        if way == "die":
            async with agent.open("s0") as opened:
                await opened.send(AGAIN)
                await opened.wait()
                os.kill(os.getpid(), signal.SIGKILL)
        if way != "cold":
            await message(f"warm-up-{os.getpid()}")
        count = MESSAGES if way in ("host", "agent") else 1
        print(json.dumps({"seconds": statistics.mean([await message("s0") for _ in range(count)])}))


trio.run(main, *sys.argv[2:])
