"""The default store: a directory with one JSON Lines log per session."""

import os
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from harness.errors import StorageError
from harness.protocols import Disk, Owner, Relay, SessionInfo
from harness.records.listing import SessionEntry, SessionQuery
from harness.records.log import Commit, check_session_id
from harness.stores import common, framing
from harness.stores.blobs import read_blob, write_blob
from harness.stores.disk import LocalDisk, StampingDisk
from harness.stores.index import Index, describe
from harness.stores.relays import FileRelay
from harness.stores.scanner import BATCH, Line, Scanner
from harness.stores.snapshot_file import SnapshotFile
from harness.stores.writer import Writer
from harness.util.home import home
from harness.util.locks import promptly

T = TypeVar("T")

MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.01, 0.25
"""Seconds between a follower's polls. The interval doubles while nothing is written."""


class FileStore:
    """A `Store` that keeps each session as a log file in one directory.

    A file lock allows one writer per session, and is released if the process dies. A disk operation that has
    started always finishes before a cancellation is delivered. Any method may raise `StorageError`, and
    raises `ConfigError` for an invalid session id.

    Args:
        path: The directory, created on first use. Defaults to `sessions` in `$HARNESS_HOME`.
        disk: Replaces the file system, for example with `harness.testing.SimulatedDisk`.

    Attributes:
        path: The directory, as an absolute path.
        relay: Reaches the sessions that other processes have open. `None` with another `disk`.
        snapshot_interval: See `harness.protocols.Snapshotting`.
    """

    relay: Relay | None
    snapshot_interval = common.SNAPSHOT_INTERVAL

    def __init__(self, path: str | os.PathLike[str] | None = None, *, disk: Disk | None = None) -> None:
        self.path = home() / "sessions" if path is None else Path(os.path.expanduser(path)).absolute()
        self._disk = LocalDisk() if disk is None else disk
        self._index = Index(self._disk, self.path) if isinstance(self._disk, StampingDisk) else None
        self._writers: dict[Owner, tuple[Writer, trio.Lock]] = {}
        self.relay = FileRelay(self.path / ".relay") if disk is None else None

    def __repr__(self) -> str:
        return f"FileStore({str(self.path)!r})"

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        """Lock a session for writing, and recover its log after a crash.

        An incomplete last write is moved to the session's `.torn` file, and the rest is synced. A cancelled
        call leaves the session unlocked.

        Args:
            session_id: The session to lock.
            create: Whether to accept a session that does not exist yet.

        Returns:
            The owner to pass to `append` and `release`.

        Raises:
            SessionBusy: Another writer has the session.
            SessionNotFound: The session does not exist, and `create` is false.
            LogError: The log is damaged, or has an unknown format.
        """
        writer = Writer(self._disk, self._log(session_id))

        def recover() -> int:
            self._lock(writer, create=create)
            writer.scan()
            if not (writer.tip.last_seq or create):
                # A search may have seen a first commit that a failed sync then lost.
                self._forget(session_id)
                raise common.not_found_error(session_id, self.path)
            torn_bytes = writer.quarantine_tail()
            if writer.tip.last_seq:
                writer.settle()
            else:
                writer.draft()
                writer.publish()
            return torn_bytes

        try:
            torn_bytes = await self._run("open", writer.path, recover)
        except BaseException:
            await self._clean_up(writer.close)
            raise
        owner = Owner(session_id, secrets.randbits(63), writer.tip.last_seq, torn_bytes)
        self._writers[owner] = writer, trio.Lock()
        return owner

    async def append(self, owner: Owner, commit: Commit) -> None:
        """Append a commit and sync it to disk. Repeating the last append does nothing.

        A cancelled call writes the whole commit or none of it.

        Raises:
            StorageError: `owner` was released, the commit is out of order, or the write failed. After a
                failed write, release the session and acquire it again.
        """
        await self._write(owner, lambda writer: writer.append(commit))

    async def release(self, owner: Owner) -> None:
        """Unlock the session. Never fails, and completes even if cancelled."""
        if held := self._writers.pop(owner, None):
            writer, lock = held
            with trio.CancelScope(shield=True):
                async with lock:
                    await self._clean_up(partial(self._leave, writer))

    async def read(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Commit, None]:
        """Yield a session's commits in order, without locking it.

        Args:
            session_id: The session to read.
            after: Skip commits whose records are all numbered `after` or lower.
            follow: At the end of the log, poll for new commits instead of returning.

        Raises:
            SessionNotFound: The session does not exist, or was deleted during the read.
            LogError: The log is damaged. The commits before the damage are yielded first.
        """
        scanner = Scanner(self._disk, log := self._log(session_id))
        if after > 0:
            scanner = await self._run("read", log, partial(SnapshotFile(self._disk, log).reader, after))
        path, delay = str(scanner.path), MIN_POLL_INTERVAL
        while True:
            lines = await self._run("read", scanner.path, partial(self._batch, scanner))
            for line in lines:
                if line.link.last_seq > after:
                    yield common.decode_commit(line.data, f"{path}, line {line.number}")
            if lines:
                delay = MIN_POLL_INTERVAL
            elif follow:
                await trio.sleep(delay)
                delay = min(2 * delay, MAX_POLL_INTERVAL)
            else:
                return

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        """Store a whole log atomically. An error or a cancellation leaves no session or blobs.

        Raises:
            SessionExists: The id is taken.
            SessionBusy: Another writer is creating the session.
            StorageError: `commits` is empty or out of order.
        """
        writer = Writer(self._disk, self._log(session_id))
        run = partial(self._run, "write", writer.path)

        def check_absent() -> None:
            with suppress(FileNotFoundError):
                if Scanner(self._disk, writer.path).has_session():
                    raise common.exists_error(session_id, self.path)

        def claim() -> None:
            check_absent()  # Before locking, so that an open session reports "exists", not "busy".
            self._lock(writer, create=True)
            check_absent()
            writer.scan()
            writer.quarantine_tail()

        try:
            await run(claim)
            try:
                await run(writer.draft)
                tip, lines = writer.tip, bytearray()
                async for commit in commits:
                    tip, line = framing.extend(tip, commit)
                    lines += line
                    if len(lines) >= BATCH:
                        await run(partial(writer.write, bytes(lines)))
                        lines.clear()
                if not tip.last_seq:
                    raise common.no_commits_error(session_id)
                await run(partial(writer.write, bytes(lines)))
                await run(writer.publish)
                await self._clean_up(partial(self._note, session_id))
            except BaseException:
                await self._clean_up(writer.abandon)
                raise
        finally:
            await self._clean_up(writer.close)

    async def sessions(self) -> Sequence[SessionInfo]:
        """List the sessions, most recently written first. Files that are not logs are skipped."""
        return [
            SessionInfo.of(entry)
            for entry in await self.search(SessionQuery(subagents=True, order="updated"))
        ]

    async def search(self, query: SessionQuery) -> Sequence[SessionEntry]:
        """Return the sessions that `query` asks for. Only logs that the index does not know are read."""
        return await self._run("list", self.path, partial(self._search, query))

    async def delete(self, session_id: str) -> None:
        """Delete a session's log, blobs, snapshot, `.torn` file and lines in the index.

        Raises:
            SessionBusy: The session is open.
            SessionNotFound: The session does not exist.
        """
        writer = Writer(self._disk, self._log(session_id))

        def erase() -> None:
            try:
                self._lock(writer, create=False)
                existed = Scanner(self._disk, writer.path).has_session()
                self._forget(session_id)
                writer.erase()  # Even without a session: an interrupted delete or create leaves files.
                self._forget(session_id)  # A search may have put them back.
                if not existed:
                    raise common.not_found_error(session_id, self.path)
            finally:
                writer.close()

        await self._run("delete", writer.path, erase)

    async def put_blob(self, session_id: str, data: bytes) -> str:
        """Store up to 256 MiB durably for a session, and return the SHA-256 in hex."""
        folder = self._log(session_id).with_suffix(".blobs")
        return await self._run(
            "write to", folder, partial(write_blob, self._disk, folder, common.check_blob_size(data))
        )

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        """Return the bytes that `put_blob` stored under `sha256`.

        Raises:
            StorageError: There is no such blob.
            LogError: The blob is damaged.
        """
        path = self._log(session_id).with_suffix(".blobs") / common.check_blob_hash(sha256)
        return await self._run(
            "read", path, lambda: common.verify_blob(session_id, sha256, read_blob(self._disk, path))
        )

    async def put_snapshot(self, owner: Owner, data: bytes) -> None:
        """Replace the session's `.snapshot` file, without a sync."""
        await self._write(owner, lambda writer: writer.put_snapshot(data))

    async def get_snapshot(self, session_id: str) -> bytes | None:
        """Return the last snapshot, if the log still holds the commit that it was taken at."""
        log = self._log(session_id)
        return await self._run("read the snapshot of", log, SnapshotFile(self._disk, log).read)

    async def _write(self, owner: Owner, change: Callable[[Writer], None]) -> None:
        if held := self._writers.get(owner):
            writer, lock = held
            async with promptly(lock):
                if owner in self._writers:
                    return await self._run("write", writer.path, partial(change, writer))
        raise common.not_owner_error(owner.session_id)

    def _log(self, session_id: str) -> Path:
        return self.path / f"{check_session_id(session_id)}.jsonl"

    def _lock(self, writer: Writer, *, create: bool) -> None:
        try:
            writer.lock(create=create)
        except BlockingIOError:
            raise common.busy_error(writer.path.stem) from None
        except FileNotFoundError:
            if create:
                raise
            raise common.not_found_error(writer.path.stem, self.path) from None

    def _batch(self, scanner: Scanner) -> list[Line]:
        with suppress(FileNotFoundError):
            lines = scanner.batch()
            if scanner.tip.last_seq:
                return lines
            with suppress(OSError):  # As in `acquire`, whose process may have died before it could.
                self._forget(scanner.path.stem)
        raise common.not_found_error(scanner.path.stem, self.path)

    def _search(self, query: SessionQuery) -> list[SessionEntry]:
        try:
            if self._index:
                return self._index.search(query)
            names = [name for name in self._disk.list_folder(self.path) if name.endswith(".jsonl")]
        except FileNotFoundError:
            return []
        entries = (describe(self._disk, self.path, name.removesuffix(".jsonl")) for name in names)
        return query.select(filter(None, entries))

    def _leave(self, writer: Writer) -> None:
        try:
            if writer.settled:
                self._note(writer.path.stem)
                writer.seal()
        finally:
            writer.leave()

    def _note(self, session_id: str) -> None:
        if self._index:
            self._index.note(session_id)

    def _forget(self, session_id: str) -> None:
        if self._index:
            self._index.forget(session_id)

    async def _run(self, verb: str, path: Path, work: Callable[[], T]) -> T:
        try:
            return await self._disk.run(work)
        except OSError as error:
            raise StorageError(f"cannot {verb} {path}: {error.strerror or error}") from error

    async def _clean_up(self, work: Callable[[], None]) -> None:
        with trio.CancelScope(shield=True), suppress(OSError):
            await self._disk.run(work)
