"""A store of your own: sessions in one SQLite file, which several processes can share.

SQLite keeps the data. A lock file for each open session keeps other writers out, and the system frees it if
its owner dies.
"""

import fcntl
import os
import secrets
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import trio

import harness
from harness import stores
from harness.protocols import Commit, Owner, SessionInfo
from harness.testing import ScriptedModel

T = TypeVar("T")

SCHEMA = """
CREATE TABLE IF NOT EXISTS commits (session TEXT, last_seq INT, body BLOB, PRIMARY KEY (session, last_seq));
CREATE TABLE IF NOT EXISTS blobs (session TEXT, sha256 TEXT, data BLOB, PRIMARY KEY (session, sha256));
"""
LAST = "SELECT last_seq, body FROM commits WHERE session = ? ORDER BY last_seq DESC LIMIT 1"
FIRST = "SELECT body FROM commits WHERE session = ? ORDER BY last_seq LIMIT 1"
NEXT = "SELECT body FROM commits WHERE session = ? AND last_seq > ? ORDER BY last_seq LIMIT 100"
INSERT = "INSERT INTO commits VALUES (?, ?, ?)"
POLL_INTERVAL = 0.05


class SqliteStore:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self._locks = self.path.with_name(f"{self.path.name}-locks")
        self._locks.mkdir(0o700, parents=True, exist_ok=True)
        self._held: dict[Owner, int] = {}
        with suppress(FileExistsError):  # Logs are private.
            self.path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(self.path, timeout=30)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version:
                stores.check_format_version(version, self.path)
            else:
                db.executescript(f"{SCHEMA} PRAGMA user_version = {stores.FORMAT_VERSION};")

    async def acquire(self, session_id: str, *, create: bool) -> Owner:
        lock = self._lock(stores.check_session_id(session_id))
        try:
            last_seq = await self._last_seq(session_id)
            if not (last_seq or create):
                raise stores.not_found_error(session_id, self.path)
        except BaseException:
            self._unlock(session_id, lock)
            raise
        self._held[owner := Owner(session_id, secrets.randbits(63), last_seq)] = lock
        return owner

    async def append(self, owner: Owner, commit: Commit) -> None:
        body = stores.encode_commit(commit)

        def insert(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            if owner not in self._held:
                raise stores.not_owner_error(owner.session_id)
            last_seq, last_body = db.execute(LAST, [owner.session_id]).fetchone() or (0, None)
            if commit.seq == last_seq + 1:
                db.execute(INSERT, [owner.session_id, commit.last_seq, body])
            elif body != last_body:
                raise stores.out_of_order_error(commit, last_seq)

        await self._run(insert)

    async def release(self, owner: Owner) -> None:
        if owner in self._held:
            self._unlock(owner.session_id, self._held.pop(owner))

    async def read(
        self, session_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Commit, None]:
        def page(db: sqlite3.Connection) -> tuple[Any, list[Any]]:
            db.execute("BEGIN")
            return db.execute(FIRST, [session_id]).fetchone(), db.execute(
                NEXT, [session_id, after]
            ).fetchall()

        stores.check_session_id(session_id)
        known = None
        while True:
            first, rows = await self._run(page)
            if not first or known not in (None, first):  # It was deleted, and perhaps made again.
                raise stores.not_found_error(session_id, self.path)
            known = first
            for (body,) in rows:
                commit = stores.decode_commit(body, f"session {session_id} in {self.path}")
                after = commit.last_seq
                yield commit
            if not rows:
                if not follow:
                    return
                await trio.sleep(POLL_INTERVAL)

    async def create(self, session_id: str, commits: AsyncIterable[Commit]) -> None:
        """The log is gathered in memory, so that a slow source holds up no other writer."""
        if await self._last_seq(stores.check_session_id(session_id)):
            raise stores.exists_error(session_id, self.path)
        owner = await self.acquire(session_id, create=True)
        try:
            if owner.last_seq:
                raise stores.exists_error(session_id, self.path)
            rows: list[tuple[str, int, bytes]] = []
            last_seq = 0
            async for commit in commits:
                if commit.seq != last_seq + 1:
                    raise stores.out_of_order_error(commit, last_seq)
                rows.append((session_id, last_seq := commit.last_seq, stores.encode_commit(commit)))
            if not rows:
                raise stores.no_commits_error(session_id)
            await self._run(lambda db: db.executemany(INSERT, rows))
        except BaseException:
            if not owner.last_seq:
                with trio.CancelScope(shield=True):
                    await self._erase(session_id)
            raise
        finally:
            await self.release(owner)

    async def sessions(self) -> Sequence[SessionInfo]:
        rows = await self._rows("SELECT session, body, max(last_seq) FROM commits GROUP BY session")
        return stores.newest_first(
            stores.session_info(name, stores.decode_commit(body, f"session {name} in {self.path}"))
            for name, body, _ in rows
        )

    async def delete(self, session_id: str) -> None:
        owner = await self.acquire(session_id, create=False)
        try:
            await self._erase(session_id)
        finally:
            await self.release(owner)

    async def put_blob(self, session_id: str, data: bytes) -> str:
        key = stores.check_session_id(session_id), stores.blob_hash(stores.check_blob_size(data))
        await self._rows("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?)", *key, data)
        return key[1]

    async def get_blob(self, session_id: str, sha256: str) -> bytes:
        key = stores.check_session_id(session_id), stores.check_blob_hash(sha256)
        rows = await self._rows("SELECT data FROM blobs WHERE session = ? AND sha256 = ?", *key)
        return stores.verify_blob(session_id, sha256, rows[0][0] if rows else None)

    def _lock(self, session_id: str) -> int:
        path = self._lock_file(session_id)
        while True:
            lock = os.open(path, os.O_CREAT | os.O_WRONLY, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise stores.busy_error(session_id) from None
            if os.fstat(lock).st_nlink:  # Otherwise its last owner has just removed it.
                return lock
            os.close(lock)

    def _unlock(self, session_id: str, lock: int) -> None:
        with suppress(OSError):
            self._lock_file(session_id).unlink()
        os.close(lock)

    def _lock_file(self, session_id: str) -> Path:
        return self._locks / stores.blob_hash(session_id.encode())  # Some file systems ignore case.

    async def _last_seq(self, session_id: str) -> int:
        ((last_seq,),) = await self._rows("SELECT max(last_seq) FROM commits WHERE session = ?", session_id)
        return last_seq or 0

    async def _erase(self, session_id: str) -> None:
        def erase(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM commits WHERE session = ?", [session_id])
            db.execute("DELETE FROM blobs WHERE session = ?", [session_id])

        await self._run(erase)

    async def _rows(self, statement: str, *values: object) -> list[Any]:
        return await self._run(lambda db: db.execute(statement, values).fetchall())

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run one transaction in a thread. A cancellation waits for it."""

        def transact() -> T:
            with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
                db.execute("PRAGMA synchronous = EXTRA")  # Also sync the removal of the journal.
                return work(db)

        try:
            return await trio.to_thread.run_sync(transact)
        except sqlite3.Error as error:
            raise harness.StorageError(f"cannot use {self.path}: {error}") from error


if __name__ == "__main__":
    model = ScriptedModel(["Noted.", "It was 7."])
    first = harness.Agent(model, store=SqliteStore("sessions.db")).run_sync("Remember 7.")
    again = harness.Agent(model, store=SqliteStore("sessions.db"))
    print(again.run_sync("What was it?", session=first.session_id).text)
    assert [item.text for item in model.requests[-1].items] == ["Remember 7.", "Noted.", "What was it?"]
