"""One long session in a small window, on a file store, with a real command that outlasts all its turns.

The strict server, which refuses a request that overflows, runs in another process: this one holds only the
harness, so its memory is the harness's.
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import click
import trio

import harness
from benchmarks.memory import resident
from harness.protocols import Request
from harness.testing import ProviderServer, audit, call

WINDOW = 32_000
SLOW = "until [ -e go ]; do sleep 0.1; done; echo slow-$((42))"
SAMPLES = 10


def serve(folder: Path, turns: int) -> dict[str, int]:
    numbers, reports = count(1), []

    def reply(request: Request) -> object:
        if request.purpose == "summary":
            return "The pages are being read in order. " * 20
        reports.append(sum(item.text.count("slow-42") for item in request.items))
        if (turn := next(numbers)) == 1:
            return call("Bash", command=SLOW, background=True)
        if turn < turns:
            return call("page", number=turn)
        (folder / "go").touch()
        return "Done." if reports[-1] else "Waiting."

    async def main() -> dict[str, int]:
        async with ProviderServer(reply, window=WINDOW, keep=1) as server:
            await trio.Path(folder, "url.new").write_text(server.url)
            await trio.Path(folder, "url.new").rename(folder / "url")
            await _appears(folder / "over")
        return {"refused": len(server.refusals), "reports": sum(reports), "in the last": reports[-1]}

    return trio.run(main)


async def _appears(path: Path) -> None:
    while not path.exists():
        await trio.sleep(0.1)


async def work(folder: Path, provider: str, turns: int) -> tuple[dict[str, int], list[int]]:
    """Returns counts, and the resident memory at each compaction."""
    store, memory = harness.FileStore(folder / "log"), []

    async def page(number: int) -> str:
        return f"Page {number} says this. " * 60

    with trio.fail_after(120):
        await _appears(folder / "url")
    agent = harness.Agent(
        harness.model(f"{provider}/scripted", base_url=(folder / "url").read_text()),
        tools=[page, harness.tools.bash()],
        workspace=folder,
        store=store,
        settings=harness.Settings.preset("full", context_window=WINDOW),
    )
    async with agent.open("long") as session:
        await session.send("Read the book.")
        async for event in session.events():
            if event.type == "compaction":
                memory.append(await resident(os.getpid()))
            if event.type == "model_response" and event.text == "Done.":
                break
    breaches = (await audit(store, "long")).breaches
    return {"turns": session.snapshot.turns, "compactions": len(memory), "breaches": len(breaches)}, memory


def measure(folder: Path, provider: str, turns: int) -> tuple[dict[str, int], list[int]]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        served = pool.submit(serve, folder, turns)
        try:
            counts, memory = trio.run(work, folder, provider, turns)
        finally:
            (folder / "over").touch()
        return counts | served.result(), memory


def holds(counts: dict[str, int]) -> bool:
    return not (counts["refused"] or counts["breaches"]) and counts["reports"] == counts["in the last"] == 1


@click.command()
@click.option("--turns", type=click.IntRange(200), default=2000, show_default=True)
@click.option("--provider", type=click.Choice(["openai", "anthropic", "chat"]), default="openai")
def command(turns: int, provider: str) -> None:
    """Run one session far past its window: nothing overflows, and memory stays flat."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HARNESS_HOME=folder):
        counts, memory = measure(Path(folder), provider, turns)
    for name, times in counts.items():
        click.echo(f"{times:6}  {name}")
    samples = (memory[index * (len(memory) - 1) // SAMPLES] for index in range(1, SAMPLES + 1))
    click.echo(f"Resident MB, at each tenth of the run: {' '.join(f'{each / 1e6:.1f}' for each in samples)}")
    sys.exit(not holds(counts))
