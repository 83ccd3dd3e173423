"""Snapshots: a session's state as of one commit, so that only the log's tail need be replayed.

- A snapshot is only a cache. Whatever is wrong with one, or with the store's way to it, the log is replayed.
- Only a session's owner writes one, and only of commits that are durable.
- It is used only by the code that wrote it, since other code may fold the same log into another state.
- The store vouches that it is of this log. It also names its last commit, and the tail is read from that one
  on, so a log that is cut or replaced between the two reads is noticed too.

    CRC \n header, in JSON \n state
"""

import hashlib
import json
import logging
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import cache
from pathlib import Path
from zlib import crc32

import trio

from harness.core.state import State
from harness.errors import StorageError
from harness.logs.abilities import snapshotting
from harness.protocols import Commit, Owner, Snapshotting, Store
from harness.records.classes import frozen
from harness.records.codec import decode, encode
from harness.records.text import dumps
from harness.records.usage import Bill

WHILE_OPEN = 8
"""An open session's snapshots are this many times further apart, since only a crash makes use of them."""
WRITE_TIMEOUT = 5
"""Seconds that a session waits for its store to take a snapshot."""

logger = logging.getLogger("harness.snapshots")
_IMPORTED_AT = time.time()


@frozen
class Header:
    code: str
    seq: int
    commit: str
    """The hash of the commit that ends with the record `seq`."""
    bill: Bill
    workspace: str
    """With `bill`: what a listing shows, so that it need not decode the state."""


@frozen
class Snapshot:
    header: Header
    _body: bytes

    @classmethod
    def of(cls, state: State, last: Commit) -> "Snapshot":
        from harness.logs.state_codec import encode_state  # Most processes never need it.

        last = decode(json.loads(dumps(encode(last))), Commit)  # As it will be read: 30 may become 30.0.
        header = Header(code_version(), state.seq, _hash(last), state.budget.bill, state.setup.workspace)
        return cls(header, encode_state(state))

    @classmethod
    def parse(cls, data: bytes) -> "Snapshot | None":
        """`None` if it is damaged, or other code wrote it."""
        if data[:9] == b"%08x\n" % crc32(memoryview(data)[9:]):
            with suppress(ValueError, RecursionError):
                end = data.index(b"\n", 9)
                if (header := decode(json.loads(data[9:end]), Header)).code == code_version():
                    return cls(header, data[end + 1 :])
        return None

    def to_bytes(self) -> bytes:
        rest = b"%b\n%b" % (dumps(encode(self.header)), self._body)
        return b"%08x\n%b" % (crc32(rest), rest)

    def state(self) -> State | None:
        from harness.logs.state_codec import decode_state

        try:
            return decode_state(self._body)
        except ValueError as error:
            logger.debug("a snapshot cannot be decoded: %s", error)
            return None

    def ends_with(self, commit: Commit) -> bool:
        return commit.last_seq == self.header.seq and _hash(commit) == self.header.commit


async def stored_snapshot(store: Store, session_id: str) -> Snapshot | None:
    """The store's snapshot, if it is whole and this code wrote it. It has yet to be compared with the log."""
    if (keeper := snapshotting(store)) is not None:
        try:
            if data := await keeper.get_snapshot(session_id):
                return Snapshot.parse(data)
        except StorageError as error:
            logger.debug("cannot read the snapshot of session %s: %s", session_id, error)
    return None


async def snapshot_and_tail(
    store: Store, session_id: str
) -> tuple[Snapshot | None, AsyncGenerator[Commit, None]]:
    """A snapshot and the commits after it, or else `None` and the whole log. Close the generator."""
    if snapshot := await stored_snapshot(store, session_id):
        tail = store.read(session_id, after=snapshot.header.seq - 1)
        if (last := await anext(tail, None)) and snapshot.ends_with(last):
            return snapshot, tail
        await tail.aclose()
    return None, store.read(session_id)


async def snapshot_state(store: Store, session_id: str) -> State | None:
    snapshot, tail = await snapshot_and_tail(store, session_id)
    async with aclosing(tail):
        return snapshot.state() if snapshot else None


async def save_snapshot(store: Snapshotting, owner: Owner, state: State, last: Commit) -> None:
    """Store `state`, which must be that of the whole log. A failure costs only a longer replay."""
    try:
        data = Snapshot.of(state, last).to_bytes()
        with trio.move_on_after(WRITE_TIMEOUT):
            await store.put_snapshot(owner, data)
    except (StorageError, RecursionError) as error:
        logger.debug("cannot store a snapshot of session %s: %s", owner.session_id, error)


@cache
def code_version() -> str:
    """Identifies the code that folds and encodes a state, which a release's number would not do.

    If the files have changed since they were imported, or cannot be read, it is unique to this process.
    """
    package, digest = Path(__file__).parent.parent, hashlib.sha256(str(sys.version_info[:2]).encode())
    paths = [Path(__file__), package / "logs/state_codec.py"]
    with suppress(OSError):
        for path in paths + sorted([*package.glob("core/**/*.py"), *package.glob("records/**/*.py")]):
            digest.update(path.read_bytes())
            if path.stat().st_ctime > _IMPORTED_AT:
                break
        else:
            return digest.hexdigest()
    return f"imported at {_IMPORTED_AT}"


def _hash(commit: Commit) -> str:
    return hashlib.sha256(dumps(encode(commit))).hexdigest()
