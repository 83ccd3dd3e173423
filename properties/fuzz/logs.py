"""The log's framing, its scanner and its commits."""

import json
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from harness.errors import LogError, StorageError
from harness.records.content import Text
from harness.records.inputs import Input, Message
from harness.records.log import Commit
from harness.stores import common, framing, scanner
from harness.stores.writer import Writer
from harness.testing.disk import SimulatedDisk
from properties.fuzz.draw import Draw

PATH = Path("/sessions/s.jsonl")
WORDS = (b"\n", b"\r\n", b" ", b"\0", b"\xef\xbb\xbf", b"}", framing.MARK, framing.header("s"))
GOLDEN = [
    json.loads(line)
    for path in sorted(Path(__file__).parents[2].glob("tests/golden/*.jsonl"))
    for line in path.read_bytes().splitlines()[1:]
    if len(line) < 2000
]


def _commit(seq: int, text: str) -> Commit:
    return Commit(seq, 1.5, (Input(f"m{seq}", Message((Text(text),))),))


def _scan(disk: SimulatedDisk) -> tuple[list[Commit], bool]:
    """What a reader gets, and whether it is then told of damage."""
    reader, found = scanner.Scanner(disk, PATH), []
    try:
        while lines := reader.batch():
            found += [common.decode_commit(line.data, "") for line in lines]
    except LogError:
        return found, True
    return found, False


def log_file(draw: Draw) -> None:
    """Damage never changes a commit or silently hides one, and a new owner keeps all that a reader saw."""
    commits = [_commit(seq, draw.text([framing.MARK.decode()], 3)) for seq in range(1, draw.below(5) + 1)]
    lines = [framing.header("s")]
    tip = framing.origin(lines[0])
    for commit in commits:
        tip, line = framing.extend(tip, commit)
        lines.append(line)
    data = whole = b"".join(lines)
    for _ in range(draw.below(4)):
        ends = [at + 1 for at, byte in enumerate(data) if byte == 10]
        at = max(0, draw.one([0, *ends]) - draw.below(2)) if draw.below(2) else draw.below(len(data) + 1)
        cut = draw.one([0, 1, draw.below(200), len(data)])
        data = data[:at] + draw.bytes([*WORDS, *lines], 2) + data[at + cut :]
    (disk := SimulatedDisk()).make_folder(PATH.parent)
    disk.jot(PATH, data)

    found, damaged = _scan(disk)
    with patch.multiple(scanner, CHUNK=7 + draw.below(200), BATCH=1 + draw.below(200)):
        assert _scan(disk) == (found, damaged)
    assert found == commits[: len(found)]
    if whole.startswith(data):
        assert (found, damaged) == (
            commits[: max(0, (data + whole[len(data) :][:1]).count(b"\n") - 1)],
            False,
        )
    if not damaged:
        assert not any(line.strip() in data for line in lines[len(found) + 2 :])
    if found and not damaged:
        assert common.decode_commit(scanner.Scanner(disk, PATH).last(), "") == found[-1]
        (writer := Writer(disk, PATH)).lock(create=False)
        writer.scan()
        torn = writer.quarantine_tail()
        assert disk.cached(PATH) + (disk.durable(PATH.with_suffix(".torn")) or b"")[:torn] == data
        writer.settle()
        writer.append(more := _commit(len(found) + 1, "more"))
        assert _scan(disk) == ([*found, more], False)


def log_commit(draw: Draw) -> None:
    """A commit is refused with `LogError`, or else it can be listed and written back."""
    data = json.dumps(draw.damaged(draw.one(GOLDEN)), separators=(",", ":")).encode()
    common.read_opening(data[: draw.below(3000) or None])
    with suppress(LogError):
        commit = common.decode_commit(data, "")
        common.session_info("s", commit)
        with suppress(StorageError):  # It holds NaN.
            assert common.decode_commit(common.encode_commit(commit), "") == commit


TARGETS = log_file, log_commit
