"""The PostgreSQL `Store`. The docstring of `sql` gives the invariants."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from typing import Any, NoReturn, Self

import trio

from harness.errors import ConfigError, LogError, SessionBusy, StorageError
from harness.protocols import Owner, Relay, SessionInfo
from harness.records.listing import SessionEntry, SessionQuery
from harness.records.log import FORMAT_VERSION, Commit, check_session_id
from harness.stores import common
from harness.stores.postgres import searching, sql
from harness.stores.postgres.leases import Leases

BATCH = 2**20
"""About how many bytes of commits one statement reads or writes."""
FIRST_SPAN, SPAN = 16, 3000
"""How many records one statement reads, unless a commit has more. Many readers want only a log's first."""
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.01, 0.25
"""Seconds between a follower's polls. The interval doubles while nothing is written."""
CLEANUP_TIMEOUT = 5
"""Seconds to spend releasing a session. If that fails, the lease expires anyway."""


class PostgresStore:
    """A `Store` that keeps sessions in PostgreSQL, so that several machines can share them.

    The tables are in the schema `harness`, which is created on first use. A write that is cancelled or fails
    may still take effect. Any method may raise `StorageError`, and raises `ConfigError` for an invalid
    session id.

    Args:
        url: A `postgresql://` URL, with any libpq options.
        lease: Seconds without a renewal after which another writer may take over a session.
        timeout: Seconds for which a call retries while the server is unreachable or restarting.
        connections: The most connections to open, shared by all sessions. At least 2, which counts as 3.

    Raises:
        ConfigError: An argument is invalid, or the `postgres` extra is not installed.
    """

    relay: Relay
    snapshot_interval = common.SNAPSHOT_INTERVAL

    def __init__(self, url: str, *, lease: float = 15, timeout: float = 60, connections: int = 8) -> None:
        for name, seconds in (("lease", lease), ("timeout", timeout)):
            if not (isinstance(seconds, int | float) and 0.1 <= seconds <= 86_400):
                raise ConfigError(f"{name} must be from 0.1 to 86400 seconds, not {seconds!r}")
        if not (isinstance(connections, int) and connections >= 2):
            raise ConfigError(f"connections must be an integer of at least 2, not {connections!r}")
        if not find_spec("psycopg"):
            raise ConfigError("a PostgreSQL store needs psycopg: install trio-harness[postgres]")
        from harness.stores.postgres.database import Database
        from harness.stores.postgres.relay import PostgresRelay

        self._database = Database(url, connections=connections, timeout=timeout)
        self.relay = PostgresRelay(self._database)
        self._lease = float(lease)
        self._leases_var = trio.lowlevel.RunVar[Leases | None]("leases", None)

    def __repr__(self) -> str:
        return f"PostgresStore({self._database.name!r})"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Self]:
        """Keep connections open between calls, for the duration of an `async with` block.

        Outside the block, connections stay open only while a session is owned or being read.
        """
        with self._database.in_use():
            yield self

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        """Take a session's lease, and renew it in the background until `release`.

        A cancelled call tries to release the lease. Failing that, the lease expires.

        Args:
            session_id: The session to take.
            create: Whether to accept a session that does not exist yet.

        Returns:
            The owner to pass to `append`, `guard` and `release`.

        Raises:
            SessionBusy: Another writer's lease has not expired.
            SessionNotFound: The session does not exist, and `create` is false.
            LogError: The log or the schema has an unknown version.
        """
        claim = Owner(check_session_id(session_id), secrets.randbits(63), 0)
        with self._database.in_use():
            try:
                taken = await self._run_as(claim, sql.ACQUIRE, create=create, format=FORMAT_VERSION)
            except trio.Cancelled:
                await self._clean_up(claim, sql.RELEASE)
                raise
            if not taken:
                await self._raise_unavailable(session_id, create=create)
            ((version, last_seq),) = taken
            try:
                common.check_format_version(version, self._where(session_id))
                if not (last_seq or create):
                    raise common.not_found_error(session_id, self._database.name)
            except Exception:
                await self._clean_up(claim, sql.RELEASE if last_seq else sql.ERASE)
                raise
            self._leases.hold(owner := Owner(session_id, claim.token, last_seq))
            return owner

    async def append(self, owner: Owner, commit: Commit) -> None:
        """Append a commit durably. Repeating the last append does nothing.

        A cancelled call writes the whole commit or none of it.

        Raises:
            StorageError: `owner` has lost the session, the commit is out of order, or the database failed.
        """
        body = common.encode_commit(commit)
        opening = searching.opening_columns(owner.session_id, body) if commit.seq == 1 else {}
        statement = sql.APPEND_FIRST if opening else sql.APPEND
        if await self._run_as(owner, statement, seq=commit.seq, body=body, **opening, **_tip_columns(commit)):
            return
        if not (rows := await self._run_as(owner, sql.COMPARE_LAST, body=body)):
            await self._leases.drop(owner)  # So that `guard` raises now, and nobody retries this append.
            raise common.not_owner_error(owner.session_id)
        ((last_seq, repeats),) = rows
        if not repeats:
            raise common.out_of_order_error(commit, last_seq)

    async def guard(self, owner: Owner) -> NoReturn:
        """Wait until `owner` has lost its session, then raise `StorageError`."""
        await self._leases.wait_lost(owner)
        raise common.not_owner_error(owner.session_id)

    async def release(self, owner: Owner) -> None:
        """Give up the lease. Never fails, and tries for up to 5 seconds even if cancelled."""
        await self._clean_up(owner, sql.RELEASE)

    async def read(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Commit, None]:
        """Yield a session's commits in order, without taking its lease.

        Args:
            session_id: The session to read.
            after: Skip commits whose records are all numbered `after` or lower.
            follow: At the end of the log, poll for new commits instead of returning.

        Raises:
            SessionNotFound: The session does not exist, or was deleted during the read.
            LogError: The log is damaged, or has an unknown format.
        """
        where, first_log, delay = self._where(check_session_id(session_id)), None, MIN_POLL_INTERVAL
        after = min(max(after, 0), 2**62)
        span = SPAN if after else FIRST_SPAN
        with self._database.in_use():
            while True:
                rows = await self._run(sql.READ, id=session_id, after=after, until=after + span, bytes=BATCH)
                if not rows or first_log not in (None, rows[0][0]):
                    raise common.not_found_error(session_id, self._database.name)
                first_log, version, last_seq, found = rows[0]
                common.check_format_version(version, where)
                if found is None and after + span < last_seq:
                    span *= 8
                    continue
                span = SPAN
                for *_, body in rows if after < last_seq else ():
                    commit = body and common.decode_commit(body, f"{where}, after record {after}")
                    if not (commit and commit.seq <= after + 1 <= commit.last_seq):
                        raise LogError(f"{where} is damaged: record {after + 1} is missing")
                    after, delay = commit.last_seq, MIN_POLL_INTERVAL
                    yield commit
                if after >= last_seq:
                    if not follow:
                        return
                    await trio.sleep(delay)
                    delay = min(2 * delay, MAX_POLL_INTERVAL)

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        """Store a whole log atomically. An error or a cancellation leaves no partial session.

        Raises:
            SessionExists: The id is taken.
            SessionBusy: Another writer is creating the session.
            StorageError: `commits` is empty or out of order.
        """
        with self._database.in_use():
            # Check before acquiring, so that an open session reports "exists", not "busy".
            if await self._exists(check_session_id(session_id)):
                raise common.exists_error(session_id, self._database.name)
            owner = await self.acquire(session_id, create=True)
            if owner.last_seq:
                await self.release(owner)
                raise common.exists_error(session_id, self._database.name)
            try:
                columns = await self._stage(owner, commits)
                if not await self._run_as(owner, sql.PUBLISH, **columns):
                    raise common.not_owner_error(session_id)
            except BaseException:
                await self._clean_up(owner, sql.ERASE)
                raise
            await self.release(owner)

    async def sessions(self) -> Sequence[SessionInfo]:
        """List the sessions, most recently written first."""
        return common.newest_first(SessionInfo(*row) for row in await self._run(sql.LIST))

    async def search(self, query: SessionQuery) -> Sequence[SessionEntry]:
        """Return the sessions that `query` asks for."""
        with self._database.in_use():
            return await searching.search(self._database, query)

    async def delete(self, session_id: str) -> None:
        """Delete a session's log, blobs and snapshot atomically.

        Raises:
            SessionBusy: The session is open.
            SessionNotFound: The session does not exist.
        """
        owner = await self.acquire(session_id, create=False)
        try:
            # A retry also returns no row when the first attempt succeeded.
            if not await self._run_as(owner, sql.ERASE) and await self._exists(session_id):
                raise common.busy_error(session_id)
        finally:
            await self.release(owner)

    async def put_blob(self, session_id: str, data: bytes) -> str:
        """Store up to 256 MiB durably for a session, and return the SHA-256 in hex."""
        sha256 = common.blob_hash(common.check_blob_size(data))
        await self._run(sql.PUT_BLOB, id=check_session_id(session_id), sha256=sha256, data=data)
        return sha256

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        """Return the bytes that `put_blob` stored under `sha256`.

        Raises:
            StorageError: There is no such blob.
            LogError: The blob is damaged.
        """
        rows = await self._run(
            sql.GET_BLOB, id=check_session_id(session_id), sha256=common.check_blob_hash(sha256)
        )
        return common.verify_blob(session_id, sha256, rows[0][0] if rows else None)

    async def put_snapshot(self, owner: Owner, data: bytes) -> None:
        """Replace the session's snapshot."""
        if not await self._run_as(owner, sql.PUT_SNAPSHOT, data=data):
            raise common.not_owner_error(owner.session_id)

    async def get_snapshot(self, session_id: str) -> bytes | None:
        """Return the session's last snapshot, if it has one."""
        rows = await self._run(sql.GET_SNAPSHOT, id=check_session_id(session_id))
        return rows[0][0] if rows else None

    @property
    def _leases(self) -> Leases:
        if (leases := self._leases_var.get()) is None:
            self._leases_var.set(leases := Leases(self._database, self._lease))
        return leases

    def _where(self, session_id: str) -> str:
        return f"session {session_id} in {self._database.name}"

    async def _exists(self, session_id: str) -> bool:
        return any(last_seq for last_seq, _ in await self._run(sql.GET_STATUS, id=session_id))

    async def _raise_unavailable(self, session_id: str, *, create: bool) -> NoReturn:
        if rows := await self._run(sql.GET_STATUS, id=session_id):
            wait = max(1, rows[0][1])
            raise SessionBusy(
                f"{common.busy_error(session_id)}; if that writer has died, try again in {wait} s"
            )
        raise (
            common.busy_error(session_id)
            if create
            else common.not_found_error(session_id, self._database.name)
        )

    async def _stage(self, owner: Owner, commits: AsyncIterable[Commit]) -> dict[str, object]:
        """Insert commits that readers cannot see until `PUBLISH`, and return that statement's values."""
        batch: dict[int, bytes] = {}
        opening: dict[str, object] = {}
        last, size = None, 0
        async for commit in commits:
            if commit.seq != (last_seq := last.last_seq if last else 0) + 1:
                raise common.out_of_order_error(commit, last_seq)
            if size >= BATCH:
                await self._run_as(owner, sql.STAGE, ends=list(batch), bodies=list(batch.values()))
                batch, size = {}, 0
            batch[commit.last_seq] = body = common.encode_commit(commit)
            opening = opening or searching.opening_columns(owner.session_id, body)
            last, size = commit, size + len(body)
        if last is None:
            raise common.no_commits_error(owner.session_id)
        await self._run_as(owner, sql.STAGE, ends=list(batch), bodies=list(batch.values()))
        return opening | _tip_columns(last)

    async def _clean_up(self, owner: Owner, statement: str) -> None:
        """Stop renewing the lease and run `statement`, shielded from cancellation and ignoring errors."""
        with self._database.in_use():
            await self._leases.drop(owner)
            with trio.move_on_after(CLEANUP_TIMEOUT, shield=True), suppress(StorageError):
                await self._run_as(owner, statement)

    async def _run_as(self, owner: Owner, statement: str, **values: object) -> list[tuple[Any, ...]]:
        return await self._run(statement, id=owner.session_id, token=owner.token, lease=self._lease, **values)

    async def _run(self, statement: str, **values: object) -> list[tuple[Any, ...]]:
        return await self._database.run(statement, values)


def _tip_columns(last: Commit) -> dict[str, object]:
    info = common.session_info("", last)
    return {
        "last_seq": info.last_seq,
        "updated": float(info.updated),
        "closed": info.closed,
        "wake_at": info.wake_at,
    }
