"""One machine of a fleet: a Temporal worker that runs until its standard input ends."""

import asyncio
import sys
from pathlib import Path

import temporalio.client

import harness.aio
import harness.temporal
from benchmarks.scale import orders


async def main(name: str, address: str, queue: str, url: str, lease: str, sandbox: str, folder: str) -> None:
    temporal = await temporalio.client.Client.connect(address, identity=name)
    store = harness.PostgresStore(url, lease=float(lease))
    agent = orders.agent(name, Path(folder), sandbox)
    async with (
        harness.aio.connect(agent),
        harness.temporal.worker(temporal, store, lambda session_id: agent, task_queue=queue),
    ):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
