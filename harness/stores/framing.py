"""The log file format: a JSON header line, then one JSON line per commit.

    {"format":"harness-log","version":1,"session":"demo"}
    {"crc": "5d3a09c1","prev":"8f21be07","last":2,"seq":1,"at":1.5,"records":[...]}

- `crc` covers the rest of its line, `prev` included. Each line can therefore be checked alone, and an
  intact line in the wrong place can be told apart from a torn one.
- `prev` is the `crc` of the previous commit, or the CRC-32 of the header.
- `MARK` has a space outside a string. Compact JSON never does, so no payload can imitate it.
"""

import json
import re
from typing import NamedTuple
from zlib import crc32

from harness.records.log import FORMAT_VERSION, Commit
from harness.records.text import dumps
from harness.stores.common import MAX_COMMIT, encode_commit, out_of_order_error

FORMAT = "harness-log"
MARK = b'{"crc": "'
MAX_LINE = MAX_COMMIT + 128

_START = re.compile(
    re.escape(MARK) + rb'([0-9a-f]{8})",("prev":"([0-9a-f]{8})","last":(\d{1,18}),"seq":(\d{1,18}),)'
)


class Link(NamedTuple):
    """A line's position in the checksum chain, which can be read without parsing its JSON."""

    crc: int
    prev: int = 0
    seq: int = 0
    last_seq: int = 0

    def follows(self, before: "Link") -> bool:
        return self.prev == before.crc and self.seq == before.last_seq + 1


def header(session_id: str) -> bytes:
    """Return the first line of a session's log."""
    return dumps({"format": FORMAT, "version": FORMAT_VERSION, "session": session_id}) + b"\n"


def origin(header_line: bytes) -> Link:
    """Return the link that the first commit must follow."""
    return Link(crc32(header_line.strip()))


def extend(tip: Link, commit: Commit) -> tuple[Link, bytes]:
    """Return the new tip and the line that appends `commit`. The line is empty if `commit` repeats `tip`."""
    repeats = commit.seq != tip.last_seq + 1
    prev = tip.prev if repeats else tip.crc
    rest = b'"prev":"%08x","last":%d,%b' % (prev, commit.last_seq, encode_commit(commit)[1:])
    link = Link(crc32(rest), prev, commit.seq, commit.last_seq)
    if not repeats:
        return link, b'%b%08x",%b\n' % (MARK, link.crc, rest)
    if link != tip:
        raise out_of_order_error(commit, tip.last_seq)
    return tip, b""


def verify(line: bytes) -> Link | None:
    """Return the link of an intact commit line, or `None` for any other bytes."""
    line = line.strip()
    start = _START.match(line)
    if start is None or (crc := int(start[1], 16)) != crc32(memoryview(line)[start.start(2) :]):
        return None
    return Link(crc, int(start[3], 16), int(start[5]), int(start[4]))


def is_reformatted(line: bytes) -> bool:
    """Return whether a line is a complete commit with different JSON formatting. No crash causes that."""
    try:
        fields = None if line.startswith(MARK) else json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys() >= {"crc", "prev", "last", "seq", "at", "records"}
