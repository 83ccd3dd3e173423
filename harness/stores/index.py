"""The file store's index: what each log says of itself, so that a search need not read it. Methods block.

- The index is only a cache. A search looks at every log's stamp, and reads each log that has no intact line
  with that stamp. So the index may be missing, old, torn or garbled, and is never synced.
- A line is made from a stamp that was taken before the log was read, so a log that grew meanwhile is read
  again.
- A power loss can garble unsynced bytes and leave the stamp. So a line is final only if the log's owner wrote
  it after its sync. A reader's line holds until the machine restarts, and becomes final if the log is then
  read again with the same stamp.
- Lines are spread over `SHARDS` files, so that deleting a session rewrites little.

    CRC \t id \t stamp \t boot \t status \t wake_at \t created \t updated \t last_seq \t parent \t metadata
        \t workspace
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import cast
from zlib import crc32

from attrs import field

from harness.errors import HarnessError
from harness.protocols import Disk
from harness.records.classes import define
from harness.records.listing import SessionEntry, SessionQuery, SessionStatus
from harness.records.log import check_session_id
from harness.stores import common
from harness.stores.disk import StampingDisk
from harness.stores.scanner import Scanner

SHARDS = 64
_NAMES = [f"1-{number:02}" for number in range(SHARDS)]
_FINAL = "-"
_FIELDS = 12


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
        unknown = self._disk.stamps(self._folder, ".jsonl")
        found = _Found(query)
        shards = defaultdict(
            _Shard, {number: self._load(number, unknown, found) for number in self._present()}
        )
        for name, stamp in sorted(unknown.items()):
            if entry := describe(self._disk, self._folder, name):
                shard = shards[_shard_of(name)]
                boot = _FINAL if (name, stamp) in shard.restarted else self._disk.boot()
                shard.added.append(_line(entry, stamp, boot))
                found.add([entry])
        for number, shard in sorted(shards.items()):
            with suppress(OSError):
                self._save(number, shard)
        return query.select(found.entries)

    def note(self, session_id: str) -> None:
        """Add the line of a log that the caller has locked and synced."""
        stamp = self._disk.stamp(self._folder / f"{session_id}.jsonl")
        if entry := describe(self._disk, self._folder, session_id):
            self._disk.jot(self._path(_shard_of(session_id)), _text([_line(entry, stamp, _FINAL)]))

    def forget(self, session_id: str) -> None:
        """Remove a session's lines, since they hold its metadata."""
        number, key = _shard_of(session_id), f"\t{session_id}\t".encode()
        lines = self._read(number)
        if len(kept := [line for line in lines if not line.startswith(key, 8)]) < len(lines):
            with suppress(OSError):  # The disk is full, or another process is rewriting the file.
                if kept:
                    return self._rewrite(number, kept)
            self._disk.remove(self._path(number))
        return None

    def _present(self) -> list[int]:
        """The shards that have a file. A small store has few."""
        try:
            names = self._disk.list_folder(self._folder / ".index")
        except OSError:
            return []
        return [_NAMES.index(name) for name in names if name in _NAMES]

    def _load(self, number: int, unknown: dict[str, str], found: "_Found") -> "_Shard":
        """Take the logs that a file describes out of `unknown`, and give their lines to `found`.

        This loop is most of a search's time, beside the stamps.
        """
        shard, trusted, rows = _Shard(), (_FINAL, self._disk.boot()), []
        for line in self._read(number):
            row = line.decode("latin-1").split("\t")
            if b"%08x" % crc32(line[9:]) != line[:8] or len(row) != _FIELDS:
                shard.dropped.append("")
            elif unknown.get(row[1]) != row[2]:
                shard.dropped.append(row[1])
            elif row[3] in trusted:
                del unknown[row[1]]
                shard.lines.append(line)
                rows.append(row)
            else:
                shard.dropped.append(row[1])
                shard.restarted.add((row[1], row[2]))
        found.add_rows(rows)
        if shard.dropped:
            shard.missing = set(shard.dropped).difference((row[1] for row in rows), unknown, [""])
        return shard

    def _save(self, number: int, shard: "_Shard") -> None:
        if shard.missing or len(shard.dropped) > len(shard.lines) / 4 + 16:
            self._rewrite(number, shard.lines + shard.added)
        elif shard.added:
            self._disk.jot(self._path(number), _text(shard.added))

    def _read(self, number: int) -> list[bytes]:
        path = self._path(number)
        try:
            data = self._disk.read(path, 0, self._disk.size(path))
        except OSError:
            return []
        return list(filter(None, data.split(b"\n")))

    def _rewrite(self, number: int, lines: list[bytes]) -> None:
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
        return self._folder / ".index" / _NAMES[number]


def _shard_of(session_id: str) -> int:
    return crc32(session_id.encode(errors="replace")) % SHARDS


def _text(lines: list[bytes]) -> bytes:
    """The newline comes first too, to end a line that was torn."""
    return b"\n".join([b"", *lines, b""])


def _line(entry: SessionEntry, stamp: str, boot: str) -> bytes:
    times = "" if entry.wake_at is None else entry.wake_at, entry.created, entry.updated
    texts = map(json.dumps, (entry.parent, entry.metadata, entry.workspace))
    fields = entry.id, stamp, boot, entry.status, *times, entry.last_seq, *texts
    rest = "\t".join(map(str, fields)).encode()
    return b"%08x\t%b" % (crc32(rest), rest)


def _entry(row: list[str]) -> SessionEntry:
    _, name, _, _, status, wake_at, created, updated, last_seq, parent, metadata, workspace = row
    return SessionEntry(
        id=name,
        status=cast(SessionStatus, status),
        created=float(created),
        updated=float(updated),
        last_seq=int(last_seq),
        metadata=json.loads(metadata),
        parent=json.loads(parent),
        wake_at=float(wake_at) if wake_at else None,
        workspace=json.loads(workspace),
    )


@define
class _Shard:
    """What a search has found in one file of the index."""

    lines: list[bytes] = field(factory=list)
    added: list[bytes] = field(factory=list)
    dropped: list[str] = field(factory=list)
    """The id in each line that is of no use."""
    missing: set[str] = field(factory=set)
    """Those among them that have no log."""
    restarted: set[tuple[str, str]] = field(factory=set)
    """The ids and stamps of the lines that a reader made before the machine restarted."""


@define
class _Found:
    """The best matches so far. Building an entry for every line would take ten times as long."""

    query: SessionQuery
    entries: list[SessionEntry] = field(factory=list)
    _oldest: float = -math.inf
    """No earlier session can be within the limit."""
    _workspaces: dict[str, bool] = field(factory=lambda: {"null": True})
    """Whether the query admits each, as the index spells it."""

    def add(self, entries: Iterable[SessionEntry]) -> None:
        query = self.query
        self.entries += islice(filter(query.admits, entries), query.limit)
        if query.limit and len(self.entries) >= 2 * query.limit:
            self.entries = query.select(self.entries)
            self._oldest = query.position(self.entries[-1])[0]

    def add_rows(self, rows: list[list[str]]) -> None:
        query, oldest = self.query, self._oldest
        if query.statuses is not None:
            rows = [
                row
                for row in rows
                if row[4] in query.statuses or (row[5] and query.admits_status(row[4], float(row[5])))
            ]
        for name, value in query.metadata.items():
            pair = json.dumps({name: value})[1:-1]
            rows = [row for row in rows if pair in row[10]]
        if query.updated_before is not None:
            rows = [row for row in rows if float(row[7]) < query.updated_before]
        if query.workspace:
            known = self._workspaces
            for each in {row[11] for row in rows}.difference(known):
                known[each] = query.workspace(json.loads(each))
            rows = [row for row in rows if known[row[11]]]
        column, newest = 6 if query.order == "created" else 7, query.after[0] if query.after else math.inf
        ranked = [(-time, row[1], row) for row in rows if oldest <= (time := float(row[column])) <= newest]
        self.add(_entry(row) for *_, row in sorted(ranked) if query.subagents or row[9] == '""')
