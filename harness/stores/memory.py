"""The in-memory store."""

from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from itertools import count

import trio
from attrs import evolve, field

from harness.protocols import Owner, Relay, SessionInfo
from harness.records.classes import define
from harness.records.listing import SessionEntry, SessionQuery
from harness.records.log import Commit, check_session_id
from harness.stores import common
from harness.stores.relays import MemoryRelay

_WHERE = "this memory store"


@define
class _Log:
    commits: list[tuple[int, bytes]] = field(factory=list)
    """The number of each commit's last record, and the encoded commit."""
    changed: trio.Event = field(factory=trio.Event)
    snapshot: bytes | None = None
    _entry: SessionEntry | None = None

    @property
    def last_seq(self) -> int:
        return self.commits[-1][0] if self.commits else 0

    def add(self, commit: Commit) -> None:
        entry = commit.last_seq, common.encode_commit(commit)
        if commit.seq == self.last_seq + 1:
            self.commits.append(entry)
            self.changed.set()
            self.changed = trio.Event()
        elif self.commits[-1:] != [entry]:
            raise common.out_of_order_error(commit, self.last_seq)

    def entry(self, session_id: str) -> SessionEntry:
        if not (self._entry and self._entry.last_seq == self.last_seq):
            info = common.session_info(session_id, self.commit(-1))
            self._entry = info.entry(*common.read_opening(self.commits[0][1]))
        return self._entry

    def commit(self, index: int) -> Commit:
        return common.decode_commit(self.commits[index][1], _WHERE)


class MemoryStore:
    """A `Store` that keeps sessions in memory until the process exits.

    Commits are encoded and checked as in the durable stores. No threads are used, so this store works with
    Trio's mock clock. A cancelled call changes nothing. An invalid session id raises `ConfigError`.
    """

    relay: Relay
    snapshot_interval = common.SNAPSHOT_INTERVAL

    def __init__(self) -> None:
        self._logs: dict[str, _Log] = {}
        self._blobs: dict[str, dict[str, bytes]] = {}
        self._owners: dict[str, int] = {}
        self._tokens = count(1)
        self.relay = MemoryRelay()

    def __repr__(self) -> str:
        return "MemoryStore()"

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        """Become a session's only writer, and return the owner to pass to `append` and `release`.

        Raises:
            SessionBusy: Another writer has the session.
            SessionNotFound: The session does not exist, and `create` is false.
        """
        await _check_id_and_checkpoint(session_id)
        if session_id in self._owners:
            raise common.busy_error(session_id)
        last_seq = 0 if create and session_id not in self._logs else self._find(session_id).last_seq
        self._owners[session_id] = token = next(self._tokens)
        return Owner(session_id, token, last_seq)

    async def append(self, owner: Owner, commit: Commit) -> None:
        """Append a commit. Repeating the last append does nothing.

        Raises:
            StorageError: `owner` was released, or the commit is out of order.
        """
        await _check_id_and_checkpoint(owner.session_id)
        if self._owners.get(owner.session_id) != owner.token:
            raise common.not_owner_error(owner.session_id)
        log = self._logs.get(owner.session_id) or _Log()
        log.add(commit)
        self._logs[owner.session_id] = log

    async def release(self, owner: Owner) -> None:
        """Give up ownership. Never fails, and completes even if cancelled."""
        if self._owners.get(owner.session_id) == owner.token:
            del self._owners[owner.session_id]
        await trio.lowlevel.cancel_shielded_checkpoint()

    async def read(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Commit, None]:
        """Yield the commits that have a record numbered above `after`. With `follow`, wait for new ones.

        Raises:
            SessionNotFound: The session does not exist, or was deleted during the read.
        """
        await _check_id_and_checkpoint(session_id)
        log = self._find(session_id)
        while self._logs.get(session_id) is log:
            index = bisect_right(log.commits, after, key=lambda entry: entry[0])
            if index < len(log.commits):
                after = log.commits[index][0]
                yield log.commit(index)
                await trio.lowlevel.checkpoint()
            elif follow:
                await log.changed.wait()
            else:
                return
        raise common.not_found_error(session_id, _WHERE)

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        """Store a whole log atomically. An error or a cancellation leaves no session or blobs.

        Raises:
            SessionExists: The id is taken.
            SessionBusy: Another writer is creating the session.
            StorageError: `commits` is empty or out of order.
        """
        await _check_id_and_checkpoint(session_id)
        if session_id in self._logs:
            raise common.exists_error(session_id, _WHERE)
        if session_id in self._owners:
            raise common.busy_error(session_id)
        self._owners[session_id] = next(self._tokens)
        log = _Log()
        try:
            async for commit in commits:
                log.add(commit)
            if not log.commits:
                raise common.no_commits_error(session_id)
            self._logs[session_id] = log
        except BaseException:
            self._blobs.pop(session_id, None)
            raise
        finally:
            del self._owners[session_id]

    async def sessions(self) -> Sequence[SessionInfo]:
        """List the sessions, most recently written first."""
        await trio.lowlevel.checkpoint()
        return common.newest_first(
            common.session_info(name, log.commit(-1)) for name, log in self._logs.items()
        )

    async def search(self, query: SessionQuery) -> Sequence[SessionEntry]:
        """Return the sessions that `query` asks for."""
        await trio.lowlevel.checkpoint()
        found = query.select(log.entry(name) for name, log in self._logs.items())
        return [evolve(entry, metadata=dict(entry.metadata)) for entry in found]

    async def delete(self, session_id: str) -> None:
        """Delete a session's log, blobs and snapshot.

        Raises:
            SessionBusy: The session is open.
            SessionNotFound: The session does not exist.
        """
        await _check_id_and_checkpoint(session_id)
        if session_id in self._owners:
            raise common.busy_error(session_id)
        self._find(session_id).changed.set()
        del self._logs[session_id]
        self._blobs.pop(session_id, None)

    async def put_blob(self, session_id: str, data: bytes) -> str:
        """Store up to 256 MiB for a session, and return the SHA-256 in hex."""
        await _check_id_and_checkpoint(session_id)
        sha256 = common.blob_hash(common.check_blob_size(data))
        self._blobs.setdefault(session_id, {})[sha256] = bytes(data)
        return sha256

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        """Return the bytes that `put_blob` stored under `sha256`.

        Raises:
            StorageError: There is no such blob.
        """
        await _check_id_and_checkpoint(session_id)
        data = self._blobs.get(session_id, {}).get(common.check_blob_hash(sha256))
        return common.verify_blob(session_id, sha256, data)

    async def put_snapshot(self, owner: Owner, data: bytes) -> None:
        """Replace the session's snapshot."""
        await _check_id_and_checkpoint(owner.session_id)
        if self._owners.get(owner.session_id) != owner.token:
            raise common.not_owner_error(owner.session_id)
        self._find(owner.session_id).snapshot = data

    async def get_snapshot(self, session_id: str) -> bytes | None:
        """Return the session's last snapshot, if it has one."""
        await _check_id_and_checkpoint(session_id)
        return log.snapshot if (log := self._logs.get(session_id)) else None

    def _find(self, session_id: str) -> _Log:
        if session_id not in self._logs:
            raise common.not_found_error(session_id, _WHERE)
        return self._logs[session_id]


async def _check_id_and_checkpoint(session_id: str) -> None:
    check_session_id(session_id)
    await trio.lowlevel.checkpoint()
