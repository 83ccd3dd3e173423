"""The program under test, as a series of processes that share one directory."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import trio

from harness.errors import ConfigError
from harness.llm.providers import PROVIDERS
from harness.testing.crashes.plan import Target

TASK = "Run the commands of the crash check."
_LEADER = ["sh", "-c", "read _; kill -KILL 0"]
"""Leads a subject's process group. It keeps the group's id from reuse, and ends the group if we die."""


class Subject:
    """Leaving the `async with` block kills whatever is left of each process group."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self.folder = folder
        self._command = command
        self._leaders: list[trio.Process] = []
        self._processes: list[trio.Process] = []

    async def __aenter__(self) -> Self:
        (self.folder / "state").mkdir(parents=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        for leader in self._leaders:
            _kill_group(leader)
        with trio.CancelScope(shield=True):
            for process in self._processes + self._leaders:
                process.kill()
                await process.wait()
                if process.stdin:
                    await process.stdin.aclose()

    async def start(self, url: str, key: str) -> trio.Process:
        # Real keys are withheld, so that a subject that ignores `url` cannot spend money.
        withheld = {name for each in PROVIDERS.values() for name in (each.key_variable, each.token_variable)}
        env = {name: value for name, value in os.environ.items() if name not in withheld} | {
            "CRASH_TASK": TASK,
            "CRASH_STATE": str(self.folder / "state"),
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": key,
            "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": key,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        self._leaders.append(
            await trio.lowlevel.open_process(_LEADER, stdin=subprocess.PIPE, process_group=0)
        )
        with open(self.folder / "output", "ab") as output:
            try:
                process = await trio.lowlevel.open_process(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    process_group=self._leaders[-1].pid,
                )
            except OSError as error:
                raise ConfigError(f"cannot start {self._command[0]}: {error.strerror}") from None
        self._processes.append(process)
        return process

    def kill(self, target: Target) -> None:
        if target == "group":
            _kill_group(self._leaders[-1])
        self._processes[-1].kill()

    def last_line(self) -> str:
        """The end of what the subject printed, to explain a failure."""
        with open(self.folder / "output", "rb") as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - 400))
            return output.read().decode(errors="replace").strip().rpartition("\n")[2]


def _kill_group(leader: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies.
        os.killpg(leader.pid, signal.SIGKILL)
