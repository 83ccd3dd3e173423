"""Many commands in one turn, and one command with a great deal of output. The model is scripted."""

import os
import re
import resource
import sys
import tempfile
from pathlib import Path
from unittest import mock

import click
import trio

import harness
from benchmarks.memory import resident
from benchmarks.workers import WorkerProcess
from harness.records.log import ToolCallStatus
from harness.records.operations import Transition
from harness.testing import ScriptedModel, call

MB = 10**6
FLAT = 10 * MB
"""Growth below this, from 10 MB of output to all of it, counts as flat."""


async def run(
    folder: Path, commands: list[str], worker: harness.Worker | None, at_once: int
) -> tuple[list[str], int, int]:
    """Returns the results that the model was sent, its requests, and the most calls that ran at once."""
    model = ScriptedModel([[call("Bash", command=command) for command in commands], "Done."])
    agent = harness.Agent(
        model,
        tools=[harness.tools.bash()],
        workspace=folder,
        store=folder / "sessions",
        settings=harness.Settings(grace=3600, max_operations=at_once),
        operations=worker,
    )
    result = await agent.run("Work.")
    running = most = 0
    async for event in harness.read_events(harness.FileStore(folder / "sessions"), result.session_id):
        match event.record:
            case Transition(status="awaiting"):
                running += 1
            case ToolCallStatus(final=True):
                running -= 1
        most = max(most, running)
    return [item.text for item in model.requests[-1].items[2:]], len(model.requests), most


async def many(folder: Path, count: int, worker: harness.Worker | None, at_once: int) -> bool:
    runs = folder / "runs"
    runs.write_text("")
    numbers = [str(number) for number in range(count)]
    results, requests, most = await run(
        folder, [f"echo {n} | tee -a runs; sleep 1" for n in numbers], worker, at_once
    )
    reported, once = (
        sum(map(str.__eq__, results, numbers)),
        sorted(runs.read_text().split()) == sorted(numbers),
    )
    click.echo(
        f"  {reported} of {count} commands reported, {'each ran once' if once else 'NOT ALL RAN ONCE'}, "
        f"at most {most} at a time, in {requests} model requests"
    )
    return reported == count and once


async def much(folder: Path, size: int, worker: harness.Worker | None, pid: int | None) -> bool:
    peaks = []
    for each in (10 * MB, size):
        (result,), _, _ = await run(folder, [f"yes | head -c {each}; ps -o rss= -p $PPID"], worker, 1)
        peaks.append({"harness peak": _peak(), "supervisor": int(result.split()[-1]) * 1024})
        if pid:
            peaks[-1]["worker"] = await resident(pid)
    counted = re.search(r"of (\d+) bytes left out", result)
    small, large = peaks
    memory = ", ".join(f"{name} {small[name] / MB:.0f} -> {large[name] / MB:.0f} MB" for name in small)
    click.echo(f"  from 10 MB to {size // MB} MB of output: {memory}; the model read {len(result)} bytes")
    return bool(counted and int(counted[1]) >= size) and all(
        large[name] - small[name] < FLAT for name in small
    )


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


async def measure(folder: Path, commands: int, size: int) -> bool:
    passed = []
    async with trio.open_nursery() as nursery:
        process = WorkerProcess(nursery, folder, folder / "worker")
        await process.start()
        places = {"here": None, "on a worker": harness.Worker(process.url, token=process.token)}
        for name, worker in places.items():  # First, since an earlier peak would hide this one.
            click.echo(f"Output, {name}")
            passed.append(await much(folder, size, worker, worker and process.process.pid))
        for name, worker in places.items():
            click.echo(f"One turn, {name}")
            for at_once in (harness.Settings().max_operations, commands):
                passed.append(await many(folder, commands, worker, at_once))
        nursery.cancel_scope.cancel()
    return all(passed)


@click.command()
@click.option("--commands", type=click.IntRange(1), default=500, show_default=True)
@click.option("--megabytes", type=click.IntRange(10), default=1000, show_default=True)
def command(commands: int, megabytes: int) -> None:
    """Run many commands in one turn, and one with huge output. All must report, and memory must stay flat."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, commands + 500)), hard))
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HARNESS_HOME=f"{folder}/home"):
        sys.exit(not trio.run(measure, Path(folder), commands, megabytes * MB))
