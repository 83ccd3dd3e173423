"""Kill the `harness` command with KILL at random moments, and resume it each time.

The command, its store and its shell commands are real; the model is a script behind the strict server. The
verdict compares the last request that the server got with files that the shell commands wrote themselves.
"""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import click
import trio
from attrs import define, field

import harness
from harness.protocols import Request, ToolCall
from harness.testing import ProviderServer, audit, call

KILLS_PER_SESSION = 10
TIMEOUT = 120


@define
class Trial:
    """One session, from its first message to its last."""

    folder: Path
    chance: random.Random
    server: ProviderServer = field(init=False)
    marks: "count[int]" = field(factory=count)
    acknowledged: int = 0
    """The acknowledged messages. Only unacknowledged ones are sent again."""
    startup: float = 0
    enough: bool = False
    moments: Counter[str] = field(factory=Counter)

    async def reply(self, request: Request) -> str | list[ToolCall]:
        await trio.sleep(self.chance.uniform(0, 0.05))
        return "Done." if self.enough else [call("Bash", command=self.command()) for _ in range(3)]

    def command(self) -> str:
        mark, seconds = next(self.marks), self.chance.choice([0, 0.05, 0.2, 0.5, 1.5])
        child = "sleep 600 & " if self.chance.random() < 0.2 else ""
        family = "$$ $! $PPID $(ps -o ppid= -p $PPID)"
        outside = f"(echo {mark} >>../{self.folder.name}.outside) 2>/dev/null"
        noted = f"echo {mark} >>ran; {outside}; {child}echo {family} >>pids"
        return f"{noted}; sleep {seconds}; echo result-$(({mark}))."

    async def start(self) -> trio.Process:
        message = f"message-{self.acknowledged}."
        verb = ["resume", "s"] if self.acknowledged else ["run", "--session", "s"]
        options = ["-m", "openai/scripted", "--base-url", self.server.url, "-C", str(self.folder)]
        options += ["--grace", "0.1", "--context-window", "10000000"]
        argv = [*verb, message, "--input-id", message, "--json", *([] if self.acknowledged else options)]
        with open(self.folder / "out", "wb") as out:
            return await trio.lowlevel.open_process(
                [sys.executable, "-m", "harness", *argv],
                stdout=out,
                env=os.environ
                | {"HARNESS_HOME": str(self.folder), "HARNESS_STORE": str(self.folder / "log")},
                start_new_session=True,
            )

    def has_acknowledged(self) -> bool:
        return (self.folder / "out").read_bytes().startswith(b'{"type":"session"')

    async def live_and_die(self) -> None:
        began, process = trio.current_time(), await self.start()
        try:
            if self.startup and self.chance.random() < 0.3:  # Hit the recovery from the previous kill.
                await trio.sleep(self.startup * self.chance.uniform(0.8, 1.05))
            else:
                with trio.fail_after(TIMEOUT):
                    while not self.has_acknowledged() and process.returncode is None:
                        await trio.sleep(0.002)
                self.startup = trio.current_time() - began
                await trio.sleep(self.chance.uniform(0, 1))
        finally:
            with suppress(ProcessLookupError):
                self.chance.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)
        if (code := await process.wait()) != -signal.SIGKILL:
            raise RuntimeError(f"the harness exited by itself, with {code}")
        acknowledged = self.has_acknowledged()
        self.acknowledged += acknowledged
        self.moments["kills"] += 1
        self.moments["kills before the acknowledgement"] += not acknowledged
        self.moments["kills with a command running"] += any("bash" in args for args in self.alive())

    async def finish(self) -> int | None:
        self.enough, process = True, await self.start()
        with trio.move_on_after(TIMEOUT):
            await process.wait()
        code = process.returncode
        process.kill()
        self.acknowledged += self.has_acknowledged()
        with trio.move_on_after(10):
            while self.alive():
                await trio.sleep(0.05)
        return code

    def words(self, name: str) -> list[str]:
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    def alive(self) -> list[str]:
        """The commands, their children, their supervisors and the supervisors' parents."""
        pids = set(self.words("pids"))
        table = subprocess.check_output(["ps", "-ww", "-eo", "pid=,stat=,args="], text=True).splitlines()
        rows = (line.split(None, 2) for line in table)
        return [
            args
            for pid, state, args in rows
            if pid in pids and state[0] != "Z" and re.search("bash|sleep 600|process/supervisor", args)
        ]

    async def breaches(self, code: int | None) -> dict[str, int]:
        ran, items = Counter(self.words("ran")), self.server.requests[-1].request.items
        seen = Counter(re.findall(r"(?:result|message)-\d+\.", " ".join(item.text for item in items)))
        issued = sum(isinstance(part, ToolCall) for item in items for part in item.content)
        self.moments.update({"commands": issued, "acknowledged messages": self.acknowledged})
        self.moments["commands without a sandbox"] += len(self.words(f"../{self.folder.name}.outside"))
        return {
            "ran twice": sum(times > 1 for times in ran.values()),
            "never ran, or ran unasked": abs(issued - len(ran)),
            "result lost or doubled": sum(seen[f"result-{mark}."] != 1 for mark in ran),
            "message lost or doubled": sum(seen[f"message-{n}."] != 1 for n in range(self.acknowledged)),
            "left running": len(self.alive()),
            "requests refused": len(self.server.refusals),
            "found by harness check": len(
                (await audit(harness.FileStore(self.folder / "log"), "s")).breaches
            ),
            "did not finish": int(code != 0),
        }


async def measure(folder: Path, kills: int, seed: int) -> tuple[Counter[str], Counter[str]]:
    """Returns what was done, and the breaches."""
    done, breaches = Counter[str](), Counter[str]()
    for first in range(0, kills, KILLS_PER_SESSION):
        trial = Trial(Path(tempfile.mkdtemp(dir=folder)), random.Random(f"{seed}/{first}"))
        async with ProviderServer(trial.reply, keep=1) as trial.server:
            for _ in range(min(KILLS_PER_SESSION, kills - first)):
                await trial.live_and_die()
            breaches.update(await trial.breaches(await trial.finish()))
        done.update(trial.moments)
    return done, breaches


@click.command()
@click.option("--kills", type=click.IntRange(1), default=200, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Random seed. Timing still varies between runs.")
def command(kills: int, seed: int) -> None:
    """Kill the command at random and resume it: nothing may run twice, be lost, or be left running."""
    with tempfile.TemporaryDirectory() as folder:
        done, breaches = trio.run(measure, Path(folder), kills, seed)
    for name, times in [*done.items(), *breaches.items()]:
        click.echo(f"{times:6}  {name}")
    sys.exit(any(breaches.values()))
