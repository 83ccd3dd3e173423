"""The output directory, and the folder in which one trial keeps all of its state. Every function here blocks.

A record is written atomically, and only after the step that it reports. So a step without its record can be
done again, and a step with one never is.
"""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from attrs import frozen

from harness.errors import ConfigError
from harness.evals.tasks import Suite, histories_of, holds_programs
from harness.util.home import home

T = TypeVar("T")

PAGE, REPORT, _MARK = "index.html", "report.json", ".harness-eval"


@frozen
class Output:
    """An output directory, which this process has locked."""

    path: Path
    temporary: Path
    """Holds each trial's `$TMPDIR`. It is apart from `path`, since a socket's path must be short."""
    hidden: tuple[Path, ...]
    """The directories of the harness that no trial may read."""

    def folder(self, *names: str) -> "Folder":
        path = self.path.joinpath(*map(_file_name, names))
        return Folder(self, path, _short(f"{self.temporary}{path}"))


@frozen
class Folder:
    output: Output
    path: Path
    id: str

    @property
    def workspace(self) -> Path:
        return self.path / "workspace"

    @property
    def temporary(self) -> Path:
        return self.output.temporary / self.id

    def load(self, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode((file := self._file(kind)).read_bytes(), type=kind)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise ConfigError(f"{file} is damaged ({error}): delete its folder to run it again") from None

    def save(self, record: object) -> None:
        write_atomically(self._file(type(record)), msgspec.json.encode(record))

    def delete(self, first: type) -> None:
        """Delete the folder, starting with the record which says that the rest is whole."""
        self._file(first).unlink(missing_ok=True)
        remove(self.path)

    def _file(self, kind: type) -> Path:
        return self.path / f"{kind.__name__.lower()}.json"


@contextmanager
def open_output(given: str | os.PathLike[str], suite: Suite) -> Iterator[Output]:
    """Create and lock the output directory. Raises `ConfigError` if it is unfit or in use."""
    path = Path(os.path.realpath(os.path.expanduser(given)))
    if holds_programs(path):
        raise ConfigError(f"{path} will be hidden from the model, but holds programs: choose a new directory")
    for task in suite.tasks:
        if path.is_relative_to(task.path):
            raise ConfigError(f"the results cannot go in {path}, which is part of the task {task.name}")
    if not (path / _MARK).exists():
        for name in (PAGE, REPORT, "trials", "checks"):
            if os.path.lexists(path / name):
                raise ConfigError(f"{path / name} is not from an evaluation: choose a new directory")
    try:
        path.mkdir(parents=True, exist_ok=True)
        mark = (path / _MARK).open("a+")
    except OSError as error:
        raise ConfigError(f"cannot keep results in {path}: {error.strerror}") from None
    with mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another evaluation is running in {path}: wait for it, or stop it") from None
        if not mark.tell():
            print(os.urandom(16).hex(), file=mark, flush=True)
        name = _short(f"{(path / _MARK).read_text()}{path}")
        temporary = Path(os.path.realpath(tempfile.gettempdir()), f"harness-eval-{name}")
        temporary.mkdir(0o700, exist_ok=True)
        if not stat.S_ISDIR((found := temporary.lstat()).st_mode) or found.st_uid != os.geteuid():
            raise ConfigError(f"{temporary} is not this user's directory: remove it")
        records = [home() / "sessions", home() / "operations"]  # An earlier session may have read the tests.
        try:
            yield Output(path, temporary, (path, temporary, *records, *histories_of(path)))
        finally:
            with suppress(OSError):  # An unfinished trial keeps its files.
                temporary.rmdir()


def write_atomically(path: Path, data: bytes) -> None:
    with (staged := path.with_name(f".{path.name}.part")).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(staged, path)


def allow_writes(directory: Path) -> None:
    """Let the owner read and write all of a tree. Links inside it are not followed."""
    _run("chmod", "-R", "u+rwX", directory)


def remove(directory: Path) -> None:
    """Delete a tree, also one that is read-only, as Go's cache is, or too deep for Python's recursion."""
    try:
        shutil.rmtree(directory)
    except (OSError, RecursionError):
        if directory.exists():
            allow_writes(directory)
            if problem := _run("rm", "-rf", directory):
                raise OSError(problem) from None


def _run(*argv: str | Path) -> str:
    """Return the first line that a program complains with."""
    said = subprocess.run(argv, capture_output=True, check=False).stderr
    return said.decode(errors="replace").partition("\n")[0]


def _file_name(name: str) -> str:
    plain = re.sub(r"[^\w.=+-]+", "-", name, flags=re.ASCII).lstrip(".-")[:80]
    return name if plain == name else f"{plain}-{_short(name)}".lstrip("-")


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
