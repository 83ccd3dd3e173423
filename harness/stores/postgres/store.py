"""The `Store` protocol over the statements of `sql`, whose docstring holds the invariants."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from typing import Any, NoReturn, Self

import trio

from harness.errors import ConfigError, LogError, SessionBusy, StorageError
from harness.protocols import Owner, SessionInfo
from harness.records.log import FORMAT_VERSION, Commit, check_session_id
from harness.stores import common
from harness.stores.postgres import sql
from harness.stores.postgres.leases import Leases

BATCH = 2**20
"""About how many bytes of commits one statement reads or writes."""
FIRST_POLL, SLOWEST_POLL = 0.01, 0.25
"""Seconds between a follower's polls. The interval doubles while nothing is written."""
CLEANUP_TIMEOUT = 5
"""Seconds to spend on what the end of a lease would also settle."""


class PostgresStore:
    """Keeps sessions in the schema `harness` of the database that a `postgresql://` URL names.

    Another writer may take a session whose owner has been silent for `lease` seconds. A call waits up to
    `timeout` seconds for a server that is restarting. All sessions share at most `connections` connections.
    """

    def __init__(self, url: str, *, lease: float = 15, timeout: float = 60, connections: int = 8) -> None:
        for name, seconds in (("lease", lease), ("timeout", timeout)):
            if not (isinstance(seconds, int | float) and 0.1 <= seconds <= 86_400):
                raise ConfigError(f"{name} must be from 0.1 to 86400 seconds, not {seconds!r}")
        if not (isinstance(connections, int) and connections >= 2):
            raise ConfigError(f"connections must be a whole number from 2 up, not {connections!r}")
        if not find_spec("psycopg"):
            raise ConfigError("a PostgreSQL store needs psycopg: install trio-harness[postgres]")
        from harness.stores.postgres.database import Database

        self._database = Database(url, connections=connections, timeout=timeout)
        self._lease = float(lease)
        self._leases_of_run = trio.lowlevel.RunVar[Leases | None]("leases", None)

    def __repr__(self) -> str:
        return f"PostgresStore({self._database.name!r})"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Self]:
        """Keep connections open between calls. Outside this, they last only while a session is owned."""
        with self._database.in_use():
            yield self

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        claim = Owner(check_session_id(session_id), secrets.randbits(63), 0)
        with self._database.in_use():
            try:
                taken = await self._as(claim, sql.TAKE, create=create, format=FORMAT_VERSION)
            except trio.Cancelled:
                await self._clean_up(claim, sql.RELEASE)
                raise
            if not taken:
                await self._refuse(session_id, create=create)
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
        body = common.encode_commit(commit)
        if await self._as(owner, sql.APPEND, seq=commit.seq, body=body, **_tip(commit)):
            return
        if not (rows := await self._as(owner, sql.COMPARE_LAST, body=body)):
            raise common.not_owner_error(owner.session_id)
        ((last_seq, repeats),) = rows
        if not repeats:
            raise common.out_of_order_error(commit, last_seq)

    async def guard(self, owner: Owner) -> NoReturn:
        """Wait until `owner` has lost its session, then raise `StorageError`."""
        await self._leases.wait_lost(owner)
        raise common.not_owner_error(owner.session_id)

    async def release(self, owner: Owner) -> None:
        await self._clean_up(owner, sql.RELEASE)

    async def read(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Commit, None]:
        where, first_log, pause = self._where(check_session_id(session_id)), None, FIRST_POLL
        after = min(max(after, 0), 2**62)
        with self._database.in_use():
            while True:
                rows = await self._run(sql.READ, id=session_id, after=after, bytes=BATCH)
                if not rows or first_log not in (None, rows[0][0]):
                    raise common.not_found_error(session_id, self._database.name)
                first_log, version, last_seq, _ = rows[0]
                common.check_format_version(version, where)
                for *_, body in rows if after < last_seq else ():
                    commit = body and common.decode_commit(body, f"{where}, after record {after}")
                    if not (commit and commit.seq <= after + 1 <= commit.last_seq):
                        raise LogError(f"{where} is damaged: record {after + 1} is missing")
                    after, pause = commit.last_seq, FIRST_POLL
                    yield commit
                if after >= last_seq:
                    if not follow:
                        return
                    await trio.sleep(pause)
                    pause = min(2 * pause, SLOWEST_POLL)

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        with self._database.in_use():
            # A session that is open exists, which says more than that it is busy.
            if await self._exists(check_session_id(session_id)):
                raise common.exists_error(session_id, self._database.name)
            owner = await self.acquire(session_id, create=True)
            if owner.last_seq:
                await self.release(owner)
                raise common.exists_error(session_id, self._database.name)
            try:
                last = await self._stage(owner, commits)
                if not await self._as(owner, sql.PUBLISH, **_tip(last)):
                    raise common.not_owner_error(session_id)
            except BaseException:
                await self._clean_up(owner, sql.ERASE)
                raise
            await self.release(owner)

    async def sessions(self) -> Sequence[SessionInfo]:
        return common.newest_first(SessionInfo(*row) for row in await self._run(sql.LIST))

    async def delete(self, session_id: str) -> None:
        owner = await self.acquire(session_id, create=False)
        try:
            # No row also answers a repeat, when the first try had worked.
            if not await self._as(owner, sql.ERASE) and await self._exists(session_id):
                raise common.busy_error(session_id)
        finally:
            await self.release(owner)

    async def put_blob(self, session_id: str, data: bytes) -> str:
        sha256 = common.blob_hash(common.check_blob_size(data))
        await self._run(sql.PUT_BLOB, id=check_session_id(session_id), sha256=sha256, data=data)
        return sha256

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        rows = await self._run(
            sql.GET_BLOB, id=check_session_id(session_id), sha256=common.check_blob_hash(sha256)
        )
        return common.verify_blob(session_id, sha256, rows[0][0] if rows else None)

    @property
    def _leases(self) -> Leases:
        if (leases := self._leases_of_run.get()) is None:
            self._leases_of_run.set(leases := Leases(self._database, self._lease))
        return leases

    def _where(self, session_id: str) -> str:
        return f"session {session_id} in {self._database.name}"

    async def _exists(self, session_id: str) -> bool:
        return any(last_seq for last_seq, _ in await self._run(sql.LOOK, id=session_id))

    async def _refuse(self, session_id: str, *, create: bool) -> NoReturn:
        if rows := await self._run(sql.LOOK, id=session_id):
            wait = max(1, rows[0][1])
            raise SessionBusy(f"{common.busy_error(session_id)}; if that one has died, try again in {wait} s")
        raise (
            common.busy_error(session_id)
            if create
            else common.not_found_error(session_id, self._database.name)
        )

    async def _stage(self, owner: Owner, commits: AsyncIterable[Commit]) -> Commit:
        """Store commits where no reader looks yet, and return the last."""
        batch: dict[int, bytes] = {}
        last, size = None, 0
        async for commit in commits:
            if commit.seq != (last_seq := last.last_seq if last else 0) + 1:
                raise common.out_of_order_error(commit, last_seq)
            if size >= BATCH:
                await self._as(owner, sql.STAGE, ends=list(batch), bodies=list(batch.values()))
                batch, size = {}, 0
            batch[commit.last_seq] = body = common.encode_commit(commit)
            last, size = commit, size + len(body)
        if last is None:
            raise common.no_commits_error(owner.session_id)
        await self._as(owner, sql.STAGE, ends=list(batch), bodies=list(batch.values()))
        return last

    async def _clean_up(self, owner: Owner, statement: str) -> None:
        """End an ownership, without fail."""
        with self._database.in_use():
            await self._leases.drop(owner)
            with trio.move_on_after(CLEANUP_TIMEOUT, shield=True), suppress(StorageError):
                await self._as(owner, statement)

    async def _as(self, owner: Owner, statement: str, **values: object) -> list[tuple[Any, ...]]:
        return await self._run(statement, id=owner.session_id, token=owner.token, lease=self._lease, **values)

    async def _run(self, statement: str, **values: object) -> list[tuple[Any, ...]]:
        return await self._database.run(statement, values)


def _tip(last: Commit) -> dict[str, object]:
    info = common.session_info("", last)
    return {"last_seq": info.last_seq, "updated": float(info.updated), "closed": info.closed}
