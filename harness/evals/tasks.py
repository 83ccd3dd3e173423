"""Reads and checks task folders. Every function here blocks."""

import hashlib
import io
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from attrs import frozen

from harness.errors import ConfigError
from harness.primitives import read_file_sync

BUILTIN_TASKS = Path(__file__).with_name("builtin")
"""The directory of the tasks that come with the package."""
TaskPaths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

INSTRUCTION, WORKSPACE = "instruction.md", "workspace"
SETUP, TEST, SOLUTION = "setup.sh", "tests/test.sh", "solution/solve.sh"
LITTER = ("__pycache__", ".DS_Store", ".pytest_cache")
"""Neither copied nor counted as a change, since they appear when someone only looks at a task or tries it."""
MAX_TEXT_BYTES = 2**20


@frozen
class Task:
    name: str
    path: Path
    instruction: str
    given: str
    """A digest of all that decides what the model starts from."""
    tests: str
    """A digest of all that decides the verdict."""

    def has(self, script: str) -> bool:
        return (self.path / script).is_file()

    def check_unchanged(self) -> None:
        if read_task(self.path, self.name) != self:
            raise ConfigError(f"the task {self.name} changed during the evaluation: run it again")


@frozen
class Suite:
    tasks: tuple[Task, ...]
    hidden: tuple[Path, ...]
    """The directories that hold tests or solutions."""


def read_suite(paths: TaskPaths) -> Suite:
    """Read each path as a task, or as a directory of tasks. Raises `ConfigError` for any mistake."""
    tasks: dict[str, Task] = {}
    hidden = set[Path]()
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        root = Path(os.path.abspath(os.path.expanduser(given)))
        for folder in _folders(root):
            task = read_task(folder.resolve(), folder.name)
            if (other := tasks.setdefault(task.name.casefold(), task)).path != task.path:
                raise ConfigError(f"two tasks are named {task.name}: {other.path} and {task.path}")
            hidden.update(_secrets(task.path))
        if not holds_programs(root):
            hidden.add(root.resolve())
    if not tasks:
        raise ConfigError("an evaluation needs at least one task")
    return Suite(tuple(tasks.values()), (*sorted(hidden), BUILTIN_TASKS.resolve()))


def read_task(path: Path, name: str) -> Task:
    instruction = read_text(path / INSTRUCTION).strip()
    if not instruction:
        raise ConfigError(f"{path / INSTRUCTION} is blank")
    verifier = read_text(path / TEST)
    if not verifier.strip():
        raise ConfigError(f"{path / TEST} is blank, so every trial would pass")
    if "/logs/verifier/reward" in verifier:
        raise ConfigError(f"{path / TEST} writes a reward for Harbor: here it must pass by its exit code")
    for script in (SETUP, SOLUTION):
        if os.path.lexists(path / script):
            read_text(path / script)
    if os.path.lexists(path / WORKSPACE) and not (path / WORKSPACE).is_dir():
        raise ConfigError(f"{path / WORKSPACE} is not a directory")
    known = {INSTRUCTION, WORKSPACE, SETUP, "tests", "solution"}
    for entry in os.listdir(path):
        if entry not in known and (meant := entry.lower().replace("-", "").replace("_", "")) in known:
            raise ConfigError(f"{path / entry} would be ignored: name it {meant}")
    # A set-up script may use any other file of the task.
    used = set(os.listdir(path)) - {INSTRUCTION, "tests", "solution"} if (path / SETUP).exists() else set()
    try:
        given = _digest(path, used | {WORKSPACE}, instruction)
        return Task(name, path, instruction, given, _digest(path, ["tests"], ""))
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Read a text without its byte-order mark, and with LF line ends."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_file_sync(path, MAX_TEXT_BYTES)), "utf-8-sig").read()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8: save it as that")
    return text


def holds_programs(directory: Path) -> bool:
    """Whether hiding `directory` would take Python, or a directory on `PATH`, from the model."""
    needed = (sys.prefix, sys.base_prefix, *filter(os.path.isabs, os.get_exec_path()))
    return any(Path(os.path.realpath(each)).is_relative_to(directory.resolve()) for each in needed)


def histories_of(directory: Path) -> Iterator[Path]:
    """The records of the repositories around `directory`, from which its files could be read."""
    for parent in (directory, *directory.parents):
        yield from (parent / name for name in (".git", ".hg", ".jj") if os.path.isdir(parent / name))
        if os.path.isfile(pointer := parent / ".git"):
            own = parent / pointer.read_text(errors="replace").removeprefix("gitdir:").strip()
            if own.parent.name == "worktrees":
                yield own.parent.parent


def _folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise ConfigError(f"{root} is not a directory of tasks")
    if (root / INSTRUCTION).exists() and (root / TEST).exists():
        return [root]
    if folders := sorted(p for p in root.iterdir() if not p.name.startswith(".") and _is_task(p)):
        return folders
    if _is_task(root):
        return [root]
    raise ConfigError(f"{root} holds no task: a task is a folder with {INSTRUCTION} and {TEST}")


def _is_task(folder: Path) -> bool:
    """Half a task counts, so that it is refused and not left out without a word."""
    return os.path.lexists(folder / TEST) or (folder.is_dir() and any(folder.glob("[Ii]nstruction*.*")))


def _secrets(task: Path) -> Iterator[Path]:
    linked = [
        each.resolve() for part in ("tests", "solution") for each in (task / part, *(task / part).glob("*"))
    ]
    for place in {task, *(each if each.is_dir() else each.parent for each in linked)}:
        if place == task or not (place.is_relative_to(task) or holds_programs(place)):
            yield place
            yield from histories_of(place)


def _digest(task: Path, names: Iterable[str], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    pending = [task / name for name in sorted(names) if (task / name).exists()]
    while pending:
        if (path := pending.pop()).name in LITTER:
            continue
        digest.update(b"\0%b\0" % os.fsencode(path.relative_to(task)))
        # Links are read as they are copied: kept inside a workspace, and followed elsewhere.
        if path.is_symlink() and task / WORKSPACE in path.parents:
            digest.update(os.fsencode(os.readlink(path)))
        elif path.is_dir():
            pending += sorted(path.iterdir())
        elif path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            raise ConfigError(f"{path} is neither a file nor a directory")
    return digest.hexdigest()[:16]
