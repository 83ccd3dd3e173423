"""Runs statements on a few shared connections, and retries them while the server restarts.

psycopg's async API needs asyncio, so its blocking API runs in threads. psycopg's pool is not used, because it
reports a wrong password or host only as a timeout.
"""

import math
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from harness.errors import ConfigError, StorageError
from harness.stores.postgres.schema import Connection, prepare

Rows: TypeAlias = list[tuple[Any, ...]]

FIRST_RETRY_DELAY, MAX_RETRY_DELAY = 0.02, 1.0
_DEFAULTS = {
    "application_name": "harness",
    "connect_timeout": "10",
    # Without keepalives, a thread would wait for hours on a server whose machine is down.
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "5",
    "tcp_user_timeout": "20000",
}
_CONFLICTS = ("40", "55P03")
"""SQLSTATE prefixes for a rollback, and for a lock that a migration gave up waiting for."""
_TRANSIENT_SQLSTATES = ("08", "57P", *_CONFLICTS)
"""Also a broken connection, and a server that is stopping or starting."""


class Database:
    """A small connection pool. `name` is the URL without credentials, for error messages."""

    def __init__(self, url: str, *, connections: int, timeout: float) -> None:
        # By default the encoding is the database's, and with SQL_ASCII psycopg returns text as bytes.
        self._options = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
        self.name = "postgresql://{}{}/{}".format(
            self._options.get("host", ""),
            f":{self._options['port']}" if "port" in self._options else "",
            self._options.get("dbname", ""),
        )
        self._connections, self._timeout = connections, timeout
        self._limiters = trio.lowlevel.RunVar[dict[bool, trio.CapacityLimiter] | None]("connections", None)
        self._lock = threading.RLock()  # The garbage collector may finalise a reader at any point.
        self._idle: list[Connection] = []
        self._users = 0
        self._has_connected = False
        self._last_outage = -math.inf

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep idle connections open while any caller is inside this block."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._close_idle()

    async def run(self, statement: str, values: Mapping[str, object], *, urgent: bool = False) -> Rows:
        """Execute a statement and return its rows, retrying transient errors until the timeout.

        A statement that was cancelled, or that failed, may still take effect. One connection is reserved for
        `urgent` statements, so that a busy store can still renew its leases. A statement may use the value
        `since_outage`, the seconds since a connection last failed.
        """
        if (limiters := self._limiters.get()) is None:
            shared = max(1, self._connections - 2)  # The relay has one too.
            limiters = {True: trio.CapacityLimiter(1), False: trio.CapacityLimiter(shared)}
            self._limiters.set(limiters)
        delay, cause = FIRST_RETRY_DELAY, "no answer"
        with self.in_use(), trio.move_on_after(self._timeout):
            while True:
                try:
                    return await trio.to_thread.run_sync(
                        self._execute, statement, values, limiter=limiters[urgent], abandon_on_cancel=True
                    )
                except psycopg.Error as error:
                    cause = " ".join((error.diag.message_primary or str(error)).split())
                    if _is_transient(error) and not (error.sqlstate or "").startswith(_CONFLICTS):
                        self._last_outage = time.monotonic()
                    # A failure before the first connection is probably a wrong URL, so do not retry it.
                    if not (self._has_connected and _is_transient(error)):
                        raise StorageError(f"cannot use {self.name}: {cause}") from error
                await trio.sleep(delay)
                delay = min(2 * delay, MAX_RETRY_DELAY)
        raise StorageError(f"gave up on {self.name} after {self._timeout:g} s: {cause}")

    def _execute(self, statement: str, values: Mapping[str, object]) -> Rows:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or self.connect()
        try:
            values = {**values, "since_outage": time.monotonic() - self._last_outage}
            cursor = connection.execute(statement, values, binary=True)
            return [] if cursor.rownumber is None else cursor.fetchall()
        finally:
            with self._lock:
                self._idle.append(connection)
                # If one connection broke, the others probably did too.
                if connection.broken or not self._users:
                    self._close_idle()

    def connect(self) -> Connection:
        """Open a connection outside the pool. This blocks."""
        with ExitStack() as stack:
            # Behind a pooler, a prepared statement would stay on a server connection that others use next.
            connection = psycopg.connect(
                make_conninfo(**self._options), autocommit=True, prepare_threshold=None
            )
            stack.callback(connection.close)
            self._has_connected = True
            prepare(connection, self.name)
            stack.pop_all()
        return connection

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _parse(url: str) -> dict[str, str]:
    """Parse a URL without leaking its password.

    libpq's errors quote the URL, and libpq reads a misplaced password as the host, port or path.
    """
    invalid = ConfigError(
        "the store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
        "with libpq's options, and with @ / ? % in a value written as %40 %2F %3F %25"
    )
    if parts := re.fullmatch(r"(?i:postgres(?:ql)?)(://(?:[^@/?\0]*@)?[^@\0]*)", url.strip()):
        try:
            options = {name: str(value) for name, value in conninfo_to_dict(f"postgresql{parts[1]}").items()}
        except (psycopg.Error, UnicodeError):
            pass
        else:
            shown = options.get("host", "") + options.get("dbname", "")
            if re.fullmatch(r"[0-9,]*", options.get("port", "")) and "password=" not in shown.lower():
                return options
    raise invalid


def _is_transient(error: psycopg.Error) -> bool:
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(
        _TRANSIENT_SQLSTATES
    )
