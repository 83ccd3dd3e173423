"""Finds and reads the logs that a person names, each once, with the logs of their subagents."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from attrs import define, field

from harness.cost.entries import Log
from harness.cost.readers import NotALog, read_file, read_session, stored_beside
from harness.errors import InputError
from harness.protocols import Store
from harness.util.connections import Shared
from harness.util.exceptions import ungrouped

T = TypeVar("T")
MAX_FILES = 200_000


@define
class Files:
    """The files under some paths. One that was named must be a log, and one that was found need not be."""

    paths: list[Path] = field(factory=list)
    other: int = 0
    """The files that turned out not to be logs, or are compressed."""
    problems: list[str] = field(factory=list)
    _named: set[Path] = field(factory=set)
    _known: set[str] = field(factory=set)

    @classmethod
    def under(cls, paths: Iterable[Path]) -> "Files":
        files = cls()
        for path in paths:
            if not path.is_dir():
                files._named.add(path)
                files._add(path)
                path = path.parent / path.stem / "subagents"  # Where Claude Code keeps them.
            if path.is_dir():
                files._walk(path)
        files.paths.sort(key=_fullest_first)
        return files

    def read(self, *, quotes: bool) -> Iterator[tuple[str, Log]]:
        for path in self.paths:  # It grows as subagents are found.
            try:
                log = read_file(path, quotes=quotes)
            except InputError as error:
                if path in self._named:
                    raise
                self.other += isinstance(error, NotALog)
                self.problems += [] if isinstance(error, NotALog) else [str(error)]
                continue
            for child in sorted(log.spawned) if log.program == "harness" else ():
                self._add(stored_beside(path, child))
            yield str(path), log

    def _walk(self, top: Path) -> None:
        def refused(error: OSError) -> None:
            self.problems.append(f"cannot read {error.filename}: {error.strerror}")

        for folder, _, names in os.walk(top, onerror=refused):
            for name in names:
                if name.lower().endswith(".jsonl") and (path := Path(folder, name)).is_file():
                    self._add(path)
                self.other += name.lower().endswith((".jsonl.zst", ".jsonl.gz"))

    def _add(self, path: Path) -> None:
        if (real := os.path.realpath(path)) not in self._known:
            self._known.add(real)
            self.paths.append(path)
        if len(self.paths) > MAX_FILES:
            raise InputError(f"there are over {MAX_FILES:,} logs: name fewer at a time")


def _fullest_first(path: Path) -> tuple[bool, int, Path]:
    """A request counts in the first log that has it. A parent has only a partial copy of a subagent's."""
    return not path.name.startswith("agent-"), -(path.stat().st_size if path.exists() else 0), path


def stored(store: Store, sessions: Sequence[str], *, quotes: bool) -> Iterator[tuple[str, Log]]:
    """Read sessions from a store that is not yet connected."""
    wanted = list(dict.fromkeys(sessions))
    present = {info.id for info in trio.run(_using, store, lambda it: it.sessions())} if wanted else set()
    known = set(wanted)
    for session in wanted:  # It grows as subagents are found.
        if session not in present:
            raise InputError(f"there is no file, directory or stored session named {session}")
        read = partial(read_session, session=session, has_log=present.__contains__, quotes=quotes)
        log = trio.run(_using, store, read)
        wanted += sorted(log.spawned - known)
        known |= log.spawned
        yield session, log


async def _using(store: Store, use: Callable[[Store], Awaitable[T]]) -> T:
    with ungrouped():
        async with AsyncExitStack() as stack:
            return await use(await Shared(store).enter(stack))
