"""The service under test: a `Host` that sends each order once, and then never looks at its session again."""

import json
import logging
import signal
import sys
from pathlib import Path

import trio

import harness
from harness.host import recovery

RETRY_TIMEOUT, PATIENCE = 2, 2
"""Seconds, in place of 300 and 60."""
SCAN_PAUSE, LONGEST_BACKOFF = 1, 10
"""Seconds, in place of 5 and 300."""


async def send(host: harness.Host, session: str, folder: Path) -> None:
    """Like any client, repeat a message until it is acknowledged."""
    while True:
        try:
            await host.send(session, session, input_id="order")
        except harness.HarnessError:
            await trio.sleep(0.5)
        else:
            return (folder / "acknowledged" / session).touch()


async def take_orders(host: harness.Host, folder: Path, nursery: trio.Nursery) -> None:
    taken = {path.name for path in (folder / "acknowledged").iterdir()}
    while True:
        for session in {path.name for path in (folder / "orders").iterdir()} - taken:
            taken.add(session)
            nursery.start_soon(send, host, session, folder)
        await trio.sleep(0.1)


async def serve(folder: Path, store: str, urls: dict[str, str]) -> None:
    def agent(*tools: object, worker: harness.Worker | None = None) -> harness.Agent:
        return harness.Agent(
            model,
            tools=[harness.tools.bash(), *tools],  # type: ignore[list-item]
            workspace=folder,
            operations=worker,
            settings=harness.Settings(retry_timeout=RETRY_TIMEOUT, grace=0.2, context_window=10**6),
        )

    model = harness.model("openai/scripted", base_url=urls["provider"])
    agents = {
        "local": agent(),
        "worker": agent(worker=harness.Worker(urls["worker"], patience=PATIENCE)),
        "mcp": agent(harness.tools.mcp("marks", url=urls["mcp"])),
    }
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with (
            harness.Host(store, lambda session: agents[session.partition("-")[0]], detach_timeout=1) as host,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(take_orders, host, folder, nursery)
            print("ready", flush=True)
            await anext(signals)
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    recovery.PAUSE, recovery.LONGEST_BACKOFF = SCAN_PAUSE, LONGEST_BACKOFF
    trio.run(serve, Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
