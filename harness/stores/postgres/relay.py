"""The PostgreSQL store's relay: a table of messages, and NOTIFY to say that one has come.

Behind a pooler, LISTEN would stay on a server connection that others use next, so there it only polls.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

import psycopg

from harness.errors import StorageError
from harness.stores.postgres import sql
from harness.stores.relays import EXPIRY, PollingRelay

if TYPE_CHECKING:
    from harness.stores.postgres.database import Database
    from harness.stores.postgres.schema import Connection

QUIET_POLL = 1
"""Seconds between polls while notifications work, or while the server is away."""


class PostgresRelay(PollingRelay):
    """The collecting thread has a connection of its own, which it opens after its first pause."""

    def __init__(self, database: "Database") -> None:
        super().__init__()
        self._database = database
        self._connection: Connection | None = None
        self._notified = False

    async def _store(self, address: str, message: bytes) -> None:
        await self._database.run(sql.POST, {"address": address, "message": message})

    def _poll(self) -> None:
        self._connection, self._notified = None, False  # After a fork, the connection is the parent's.
        super()._poll()

    def _collect(self, addresses: Collection[str]) -> list[tuple[str, bytes]]:
        try:
            values = {"addresses": list(addresses), "expiry": float(EXPIRY)}
            rows = (self._connection or self._connect()).execute(sql.COLLECT, values, binary=True)
            return [(address, message) for address, message in rows]
        except psycopg.errors.SerializationFailure:  # Under a stricter default isolation level.
            return []
        except (psycopg.Error, StorageError):
            self._rest()
            time.sleep(QUIET_POLL)
            return []

    def _connect(self) -> "Connection":
        self._connection = connection = self._database.connect()
        # A pooler tells its client a made-up process id.
        if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.execute(sql.LISTEN)
            self._notified = True
        return connection

    def _pause(self, seconds: float) -> None:
        if not (self._connection and self._notified):
            return super()._pause(seconds)
        deadline = time.monotonic() + QUIET_POLL
        with suppress(psycopg.Error):  # The next statement fails too, and is handled.
            while (left := deadline - time.monotonic()) > 0:
                notices = list(self._connection.notifies(timeout=left, stop_after=1))
                if any(notice.payload in self._listeners for notice in notices):
                    break
        return None

    def _rest(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._notified = None, False
