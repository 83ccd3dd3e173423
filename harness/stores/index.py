"""The file store's index: what each log says of itself, so that a search need not read it. Methods block.

- The index is only a cache. A search looks at every log's stamp, and reads each log that has no intact line
  with that stamp. So the index may be missing, old, torn or garbled, and is never synced.
- A line is made from a stamp that was taken before the log was read, so a log that grew meanwhile is read
  again.
- A power loss can garble unsynced bytes and leave the stamp. So a line is final only if the log's owner wrote
  it after its sync. A reader's line holds until the machine restarts, and becomes final if the log is then
  read again with the same stamp.
- Lines are spread over `SHARDS` files, so that deleting a session rewrites little.

    CRC \t ID STAMP \t BOOT \t status \t wake_at \t created \t updated \t last_seq \t parent \t metadata
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Protocol, cast, runtime_checkable
from zlib import crc32

from harness.errors import HarnessError
from harness.protocols import Disk
from harness.records.listing import SessionEntry, SessionQuery, SessionStatus
from harness.records.log import check_session_id
from harness.stores import common
from harness.stores.scanner import Scanner

SHARDS = 64
_FINAL = "-"


@runtime_checkable
class StampingDisk(Disk, Protocol):
    """A disk on which the file store can keep an index."""

    def stamp(self, path: Path) -> str:
        """Return a word that changes whenever the file is changed or replaced."""

    def stamps(self, folder: Path, suffix: str) -> dict[str, str]:
        """Return the stamps of the files with this suffix, by their names without it."""

    def boot(self) -> str:
        """Return a word that changes whenever unsynced bytes may have been lost."""

    def jot(self, path: Path, data: bytes) -> None:
        """Append to a private file, with no lock and no sync. Create it and its directory if need be."""


def describe(disk: Disk, folder: Path, session_id: str) -> SessionEntry | None:
    """Read a session's entry from its log. Returns `None` for a file that is not a readable log."""
    # I/O errors are let through: a bad disk is not an empty one.
    with suppress(HarnessError, FileNotFoundError, IsADirectoryError, PermissionError):
        scanner = Scanner(disk, folder / f"{check_session_id(session_id)}.jsonl")
        if last := scanner.last():
            info = common.session_info(session_id, common.decode_commit(last, session_id))
            return info.entry(*common.read_opening(scanner.opening()))
    return None


class Index:
    def __init__(self, disk: StampingDisk, folder: Path) -> None:
        self._disk, self._folder = disk, folder

    def search(self, query: SessionQuery) -> list[SessionEntry]:
        shards: list[dict[str, str]] = [{} for _ in range(SHARDS)]
        for name, stamp in self._disk.stamps(self._folder, ".jsonl").items():
            shards[_shard_of(name)][f"{name} {stamp}"] = name
        ranked = [
            row for number, logs in enumerate(shards) for row in _ranked(self._refresh(number, logs), query)
        ]
        ranked.sort(key=itemgetter(1))
        ranked.sort(key=itemgetter(0), reverse=True)
        return list(islice(filter(query.admits, (_entry(line) for *_, line in ranked)), query.limit))

    def note(self, session_id: str) -> None:
        """Add the line of a log that the caller has locked and synced."""
        stamp = self._disk.stamp(self._folder / f"{session_id}.jsonl")
        if entry := describe(self._disk, self._folder, session_id):
            self._disk.jot(self._path(_shard_of(session_id)), _text([_line(entry, stamp, _FINAL)]))

    def forget(self, session_id: str) -> None:
        """Remove a session's lines, since they hold its metadata."""
        number, key = _shard_of(session_id), f"\t{session_id} "
        lines = self._read(number)
        if len(kept := [line for line in lines if key not in line]) < len(lines):
            with suppress(OSError):  # The disk is full, or another process is rewriting the file.
                if kept:
                    return self._rewrite(number, kept)
            self._disk.remove(self._path(number))
        return None

    def _refresh(self, number: int, logs: dict[str, str]) -> list[str]:
        """Return a line for each log, given by its id and stamp, and bring the file up to date."""
        lines, boot = self._read(number), self._disk.boot()
        current: dict[str, str] = {}
        restarted, unwanted = set(), set()
        for line in lines:
            try:
                crc, key, written_in, _ = line.split("\t", 3)
                intact = int(crc, 16) == crc32(line[9:].encode())
            except ValueError:
                continue
            if key not in logs:
                unwanted.add(key.partition(" ")[0])
            elif intact and written_in in (_FINAL, boot):
                current[key] = line
            elif intact:
                restarted.add(key)
        added = []
        for key in sorted(logs.keys() - current.keys()):
            if entry := describe(self._disk, self._folder, logs[key]):
                current[key] = _line(entry, key.rpartition(" ")[2], _FINAL if key in restarted else boot)
                added.append(current[key])
        with suppress(OSError):
            deleted = unwanted and unwanted - set(logs.values())
            if deleted or len(lines) + len(added) > 1.25 * len(current) + 16:
                self._rewrite(number, list(current.values()))
            elif added:
                self._disk.jot(self._path(number), _text(added))
        return list(current.values())

    def _read(self, number: int) -> list[str]:
        path = self._path(number)
        try:
            data = self._disk.read(path, 0, self._disk.size(path))
        except OSError:
            return []
        return list(filter(None, data.decode("latin-1").split("\n")))

    def _rewrite(self, number: int, lines: list[str]) -> None:
        """A line that another process appends meanwhile is lost, and its log is read again."""
        path = self._path(number)
        handle = self._disk.open(draft := path.with_suffix(".new"), create=True)
        try:
            self._disk.truncate(handle, 0)
            self._disk.write(handle, _text(lines))
            self._disk.rename(draft, path)
        except OSError:
            self._disk.remove(draft)
            raise
        finally:
            self._disk.close(handle)

    def _path(self, number: int) -> Path:
        return self._folder / ".index" / f"1-{number:02}"


def _shard_of(session_id: str) -> int:
    return crc32(session_id.encode(errors="replace")) % SHARDS


def _text(lines: list[str]) -> bytes:
    """The newline comes first too, to end a line that was torn."""
    return "\n".join(["", *lines, ""]).encode("latin-1")


def _line(entry: SessionEntry, stamp: str, boot: str) -> str:
    times = "" if entry.wake_at is None else entry.wake_at, entry.created, entry.updated
    parent, metadata = json.dumps(entry.parent), json.dumps(entry.metadata)
    fields = f"{entry.id} {stamp}", boot, entry.status, *times, entry.last_seq, parent, metadata
    rest = "\t".join(map(str, fields))
    return f"{crc32(rest.encode()):08x}\t{rest}"


def _entry(line: str) -> SessionEntry:
    _, key, _, status, wake_at, created, updated, last_seq, parent, metadata = line.split("\t")
    return SessionEntry(
        id=key.partition(" ")[0],
        status=cast(SessionStatus, status),
        created=float(created),
        updated=float(updated),
        last_seq=int(last_seq),
        metadata=json.loads(metadata),
        parent=json.loads(parent),
        wake_at=float(wake_at) if wake_at else None,
    )


def _ranked(lines: list[str], query: SessionQuery) -> Iterator[tuple[float, str, str]]:
    """Yield the time, id and line of each likely match. Building every entry would take ten times as long."""
    for name, value in query.metadata.items():
        pair = json.dumps({name: value})[1:-1]
        lines = [line for line in lines if pair in line]
    for line in lines:
        _, key, _, status, wake_at, created, updated, _, parent, _ = line.split("\t")
        if not query.admits_status(status, float(wake_at) if wake_at else None):
            continue
        time = float(created if query.order == "created" else updated)
        if (
            (query.subagents or parent == '""')
            and (query.after is None or time <= query.after[0])
            and (query.updated_before is None or float(updated) < query.updated_before)
        ):
            yield time, key.partition(" ")[0], line
