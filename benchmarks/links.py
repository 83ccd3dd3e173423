"""Cut the link to a worker and kill either side, at random, while a session runs commands and edits there.

The harness, the worker and the commands are real processes on loopback; the model is scripted. The verdict
compares the log with files that the commands and edits wrote themselves.
"""

import os
import random
import secrets
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import trio
from attrs import define, field

import harness
from benchmarks.relay import Relay
from benchmarks.workers import WorkerProcess
from harness.core.arguments import parse_arguments
from harness.protocols import Request, ToolCall
from harness.records.log import ModelResponse, ToolCallStatus
from harness.testing import ScriptedModel, call

FAULTS = ("cut", "lose asks, then cut", "lose answers, then cut", "kill worker", "kill harness", "kill both")
UNREACHABLE = 75
"""The harness's exit code if a fault hits its first handshake."""


def be_the_harness(url: str, folder: str) -> None:
    def reply(_: Request) -> str | list[ToolCall]:
        if Path(folder, "enough").exists():
            return "Done."
        *marks, last = (secrets.token_hex(6) for _ in range(4))
        commands = [f"echo {mark} >>ran; sleep 0.{random.randrange(20):02}; echo {mark}" for mark in marks]
        edit = call("Edit", path="edited", old="END", new=f"{last}\nEND")
        return [*(call("Bash", command=command) for command in commands), edit]

    agent = harness.Agent(
        ScriptedModel(reply),
        tools=[harness.tools.bash(), harness.tools.edit()],
        store=Path(folder, "sessions"),
        settings=harness.Settings(grace=600, context_window=10**8),
        operations=harness.Worker(url),
    )
    try:
        agent.run_sync("Work.", session="links", input_id="first")
    except harness.ConfigError:
        sys.exit(UNREACHABLE)


@define
class Trial:
    folder: Path
    worker: WorkerProcess
    relay: Relay = field(factory=Relay)
    process: trio.Process | None = None
    unfinished: dict[str, str] = field(factory=dict)
    """From a call's id to its mark."""
    results: list[tuple[str, str, str]] = field(factory=list)
    """The mark, status and text of each final result."""
    seq: int = 0

    async def keep_harness(self) -> None:
        """Restart the harness until it finishes, each time with an empty home, as on a new machine."""
        script = "import sys; from benchmarks.links import be_the_harness; be_the_harness(*sys.argv[1:])"
        argv = [sys.executable, "-c", script, f"ws://127.0.0.1:{self.relay.port}", self.folder]
        while True:
            env = {
                "HARNESS_WORKER_TOKEN": self.worker.token,
                "HARNESS_HOME": tempfile.mkdtemp(dir=self.folder),
            }
            self.process = await trio.lowlevel.open_process(
                argv, env=os.environ | env, cwd=Path(__file__).parents[1]
            )
            try:
                code = await self.process.wait()
            finally:
                self.process.kill()
            if code == 0:
                return
            if code not in (-9, UNREACHABLE):
                raise RuntimeError(f"the harness exited with {code}")

    async def strike(self, fault: str, chance: random.Random) -> None:
        if fault.startswith("lose"):
            self.relay.mute.add("up" if "asks" in fault else "down")
            await trio.sleep(chance.uniform(0.05, 0.3))
        if fault.endswith("cut"):
            self.relay.cut()
        if fault in ("kill harness", "kill both") and self.process:
            self.process.kill()
        if fault in ("kill worker", "kill both"):
            self.relay.target = None
            await self.worker.kill()
            await self.start_worker()

    async def start_worker(self) -> None:
        await self.worker.start()
        self.relay.target = self.worker.port

    async def read_log(self) -> None:
        async for event in harness.read_events(
            harness.FileStore(self.folder / "sessions"), "links", after=self.seq
        ):
            self.seq = event.seq or self.seq
            match event.record:
                case ModelResponse(content=content):
                    self.unfinished |= {
                        part.id: _mark(part) for part in content if isinstance(part, ToolCall)
                    }
                case ToolCallStatus(final=True) as result:
                    self.results.append((self.unfinished.pop(result.call), result.status, event.text))

    def effects(self) -> list[str]:
        work = self.folder / "work"
        return (work / "ran").read_text().split() + (work / "edited").read_text().split()[:-1]

    async def progress(self) -> None:
        before = len(self.effects())
        with trio.fail_after(120):
            while len(self.effects()) == before:
                await trio.sleep(0.01)


def _mark(part: ToolCall) -> str:
    arguments = parse_arguments(part.arguments)
    return str(arguments["command"]).split()[1] if part.name == "Bash" else str(arguments["new"]).split()[0]


async def measure(folder: Path, faults: int, seed: int) -> tuple[dict[str, int], dict[str, int]]:
    """Returns what was done, and the breaches."""
    chance, work = random.Random(seed), folder / "work"
    plan = [FAULTS[number % len(FAULTS)] for number in range(faults)]
    chance.shuffle(plan)
    work.mkdir()
    (work / "ran").touch()
    (work / "edited").write_text("END")
    hits = 0
    async with trio.open_nursery() as surroundings:
        trial = Trial(folder, WorkerProcess(surroundings, work, folder / "worker"))
        await surroundings.start(trial.relay.serve)
        await trial.start_worker()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trial.keep_harness)
            for number, fault in enumerate(plan):
                if (
                    number == 0 or chance.random() < 0.75
                ):  # The other faults hit the recovery from the previous one.
                    await trial.progress()
                await trio.sleep(chance.uniform(0, 0.2))
                await trial.read_log()
                hits += bool(trial.unfinished)
                await trial.strike(fault, chance)
            (folder / "enough").touch()
            nursery.cancel_scope.relative_deadline = 120
        surroundings.cancel_scope.cancel()
    await trial.read_log()
    effects = Counter(trial.effects())
    done = {**Counter(sorted(plan)), "faults with calls under way": hits, "calls": len(trial.results)}
    return done, {
        "ran twice": sum(count > 1 for count in effects.values()),
        "ran, but has no result": len(effects.keys() - {mark for mark, _, _ in trial.results}),
        "never reported": len(trial.unfinished),
        "result lost or wrong": sum(
            not (status == "completed" and mark in effects and text in (mark, "Saved edited."))
            for mark, status, text in trial.results
        ),
        "did not finish": int(nursery.cancel_scope.cancelled_caught),
    }


@click.command()
@click.option("--faults", type=click.IntRange(1), default=100, show_default=True)
@click.option(
    "--seed", default=1, show_default=True, help="Random seed for the order of faults. Timing still varies."
)
def command(faults: int, seed: int) -> None:
    """Break the link to a worker at random: no command may run twice, and no result be lost."""
    with tempfile.TemporaryDirectory() as folder:
        done, breaches = trio.run(measure, Path(folder), faults, seed)
    for name, count in (done | breaches).items():
        click.echo(f"{count:6}  {name}")
    sys.exit(any(breaches.values()))
