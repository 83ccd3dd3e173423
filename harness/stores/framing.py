"""A log as lines of JSON: a header, then one commit a line.

    {"format":"harness-log","version":1,"session":"demo"}
    {"crc": "5d3a09c1","prev":"8f21be07","last":2,"seq":1,"at":1.5,"records":[...]}

- `crc` covers the rest of its line, `prev` included. So a line can be checked alone, and one that is whole
  but out of place can be told from one that is torn.
- `prev` is the `crc` of the commit before, or the CRC-32 of the header.
- `MARK` holds a space outside a string, which compact JSON never does: no payload can imitate it.
"""

import json
import re
from typing import NamedTuple
from zlib import crc32

from harness.records.log import FORMAT_VERSION, Commit
from harness.records.text import dumps
from harness.stores.common import MAX_COMMIT, decode_commit, encode_commit, out_of_order_error

FORMAT = "harness-log"
MARK = b'{"crc": "'
MAX_LINE = MAX_COMMIT + 128
load_commit = decode_commit

_START = re.compile(
    re.escape(MARK) + rb'([0-9a-f]{8})",("prev":"([0-9a-f]{8})","last":(\d{1,18}),"seq":(\d{1,18}),)'
)


class Link(NamedTuple):
    """A line's place in the chain, which is known without parsing its JSON."""

    crc: int
    prev: int = 0
    seq: int = 0
    last_seq: int = 0

    def follows(self, before: "Link") -> bool:
        return self.prev == before.crc and self.seq == before.last_seq + 1


def header(session_id: str) -> bytes:
    return dumps({"format": FORMAT, "version": FORMAT_VERSION, "session": session_id}) + b"\n"


def origin(header_line: bytes) -> Link:
    return Link(crc32(header_line.strip()))


def extend(tip: Link, commit: Commit) -> tuple[Link, bytes]:
    """The line that puts `commit` after `tip`, and the new tip. Repeating `tip` takes no bytes."""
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
    """The link of a whole commit line, or `None` for any other bytes."""
    line = line.strip()
    start = _START.match(line)
    if start is None or (crc := int(start[1], 16)) != crc32(memoryview(line)[start.start(2) :]):
        return None
    return Link(crc, int(start[3], 16), int(start[5]), int(start[4]))


def is_reformatted(line: bytes) -> bool:
    """Say whether a line is a whole commit in a layout other than ours, which no crash makes."""
    try:
        fields = None if line.startswith(MARK) else json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys() >= {"crc", "prev", "last", "seq", "at", "records"}
