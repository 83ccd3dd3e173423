"""Runs a task's scripts in the sandbox, and ends what they or the model leave running."""

import os
import shutil
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import trio
from attrs import evolve, frozen

from harness.evals.folders import Folder, remove
from harness.evals.tasks import LITTER, read_text
from harness.operations.directories import DiskOperationDirs
from harness.primitives import ProcessResult, run_process
from harness.protocols import Job, Operation, SessionContext, SessionLink
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.util.environment import inherited_environment
from harness.util.sources import SystemSources

MARKER = "HARNESS_TRIAL"
"""Every process of a trial inherits this variable, even one that has left its process group and session."""
_HOMES = {"CACHE": ".cache", "CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state"}
_SCOPE = "script"
_SWEEPS = 100


@frozen
class Room:
    """The surroundings of the commands in one trial's folder."""

    folder: Folder
    base: Sandbox | None
    """The configuration's own sandbox, which also hides the tasks."""
    variables: Mapping[str, str]
    home: Path

    @property
    def sandbox(self) -> Sandbox | None:
        return self.base and evolve(
            self.base,
            writable=(*self.base.writable, self.home),
            hidden=(*self.base.hidden, *self.folder.output.hidden),
            temporary=self.folder.temporary,
        )

    @property
    def env(self) -> dict[str, str]:
        """A home of its own also gives the trial its own package caches."""
        return {
            **self.variables,
            **{f"XDG_{name}_HOME": str(self.home / part) for name, part in _HOMES.items()},
            "HOME": str(self.home),
            "TMPDIR": str(self.folder.temporary),
            "GIT_CEILING_DIRECTORIES": str(self.folder.path),
            MARKER: self.folder.id,
        }

    @property
    def operations(self) -> DiskOperationDirs:
        return DiskOperationDirs(self.folder.path / "operations")

    def prepare(self) -> None:
        for directory in (self.home, self.folder.temporary):
            directory.mkdir(0o700, parents=True, exist_ok=True)

    async def run(
        self, argv: Sequence[str], timeout: float, readable: Iterable[Path], **variables: str
    ) -> ProcessResult:
        """Run a program in the workspace, and then end its descendants. Cancellation ends it too."""
        await self.clear()
        await trio.to_thread.run_sync(self.prepare)
        sources, sandbox = SystemSources(), self.sandbox
        session = SessionContext(
            session_id=_SCOPE,
            scope=_SCOPE,
            workspace=self.folder.workspace,
            env=inherited_environment() | self.env | variables,
            settings=Settings(),
            executors=(),
            sources=sources,
            link=cast(SessionLink, SimpleNamespace(progress=lambda *_: None)),
            sandbox=sandbox and evolve(sandbox, readable=(*sandbox.readable, *readable)),
        )
        key = f"{_SCOPE}/run"
        operation = Operation("run", _SCOPE, 1, key, "reattach", deadline=sources.now() + timeout)
        try:
            return await run_process(Job(operation, session, self.operations.directory(key), True), argv)
        finally:
            with trio.CancelScope(shield=True):
                await self.clear()

    async def clear(self) -> None:
        """End every process of the trial, and delete its temporary files."""
        await self.operations.remove(_SCOPE)
        for _ in range(_SWEEPS):
            if not await trio.to_thread.run_sync(_kill_marked, f"{MARKER}={self.folder.id}".encode()):
                break
            await trio.sleep(0.01)
        await trio.to_thread.run_sync(remove, self.folder.temporary)


def stage(source: Path, target: Path, script: str, leave_out: Sequence[str] = ()) -> list[str]:
    """Copy a directory of scripts, as a shell needs them, and return the command that runs `script`."""

    def ignore(directory: str, names: list[str]) -> list[str]:
        return [n for n in names if n in LITTER or (n in leave_out and directory == str(source))]

    shutil.copytree(source, target, ignore=ignore)
    for file in {target / script, *(target / script).parent.glob("*.sh")}:
        file.chmod(0o700)
        file.write_bytes(file.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
    text = read_text(target / script)
    first = text.lstrip().partition("\n")[0]
    (target / script).write_text(text, "utf-8")
    interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    # Through `env`, a missing interpreter gives 127 in every sandbox.
    return ["env", *(interpreter or ["bash"]), str(target / script)]


def describe(result: ProcessResult, timeout: float) -> str:
    """Say how a script ended, as a phrase to follow its name. Its last line usually names the cause."""
    match result.ending:
        case "exited" if result.code < 0:
            return f"was killed by signal {-result.code}"
        case "exited":
            last = result.output.strip().rpartition("\n")[2].strip()
            return f"exited with {result.code}" + f": {last:.300}" * bool(last)
        case "expired":
            return f"ran for over {timeout:g} seconds"
        case "unstarted":
            return f"could not start: {result.output}"
        case _:
            return "was ended from outside"


def succeeded(result: ProcessResult) -> bool:
    return result.ending == "exited" and result.code == 0


def _kill_marked(marker: bytes) -> bool:
    """Kill the processes whose environment holds `marker`. Only Linux shows environments."""
    found = False
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            if marker in file.read().split(b"\0"):
                os.kill(int(pid), signal.SIGKILL)
                found = True
    return found
