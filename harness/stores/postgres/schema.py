"""Creates the tables, and brings those of an earlier release up to date.

- Each step is one multi-statement string, and so one transaction and one message. It happens wholly or not at
  all, needs no state on the connection, and holds no lock while a client is paused.
- Any number of processes may try a step at once. One succeeds, and the others fail and then find it done.
- A migration only adds, so processes of the earlier release keep working during a rolling deploy. `VERSION`
  rises only with a change that they would get wrong, because they refuse any version but their own.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import psycopg

from harness.errors import LogError, StorageError

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

VERSION = 1

MIGRATIONS = {
    "relay": """
CREATE UNLOGGED TABLE harness.relay (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    address text COLLATE "C" NOT NULL,
    posted timestamptz NOT NULL DEFAULT clock_timestamp(),
    message bytea NOT NULL
)""",
    "listing": """
ALTER TABLE harness.sessions
    ADD COLUMN created double precision,
    ADD COLUMN parent text NOT NULL DEFAULT '',
    ADD COLUMN metadata text[] NOT NULL DEFAULT '{}',
    ADD COLUMN wake_at double precision""",
    # The cascade lets a process of an earlier release delete a session whole.
    "snapshots": """
CREATE TABLE harness.snapshots (
    session text COLLATE "C" PRIMARY KEY REFERENCES harness.sessions ON DELETE CASCADE,
    log bigint NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE harness.snapshots ALTER data SET STORAGE EXTERNAL""",
    "workspaces": "ALTER TABLE harness.sessions ADD COLUMN workspace text",
}
"""Statements by name, applied in this order. Add at the end, and never change one that has been released."""

_FIRST_TABLES = f"""
CREATE TABLE harness.version AS SELECT {VERSION} AS version;
CREATE TABLE harness.sessions (
    id text COLLATE "C" PRIMARY KEY,
    log bigint NOT NULL,
    format integer NOT NULL,
    token bigint,
    expires timestamptz NOT NULL,
    last_seq bigint NOT NULL DEFAULT 0,
    updated double precision,
    closed text
);
CREATE TABLE harness.commits (
    session text COLLATE "C",
    log bigint,
    last_seq bigint,
    body bytea NOT NULL,
    PRIMARY KEY (session, log, last_seq)
);
CREATE TABLE harness.blobs (
    session text COLLATE "C",
    sha256 text COLLATE "C",
    data bytea NOT NULL,
    PRIMARY KEY (session, sha256)
);
"""
_MIGRATIONS_TABLE = "CREATE TABLE harness.migrations (name text PRIMARY KEY)"
_HAS_SCHEMA = "SELECT FROM pg_namespace WHERE nspname = 'harness'"
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'harness'"
_MIGRATE = """
SET LOCAL lock_timeout = '1s';
INSERT INTO harness.migrations VALUES ('{name}');
{statements}
"""
"""While it waits for a table, such as behind a backup, all others wait behind it. So it soon gives way."""


def prepare(connection: Connection, database: str) -> None:
    """Create or migrate the schema, if it needs that.

    Raises:
        LogError: The schema is a later release's, which this one would get wrong.
        StorageError: The role may not migrate the schema.
    """

    def tables() -> set[str]:
        return {name for (name,) in connection.execute(_TABLES)}

    def applied() -> set[str]:
        return {name for (name,) in connection.execute("SELECT name FROM harness.migrations")}

    def step(statements: str, is_done: Callable[[], bool]) -> None:
        try:
            connection.execute(statements)
        except psycopg.DatabaseError:
            if connection.broken or not is_done():
                raise

    def migrate(name: str) -> None:
        step(_MIGRATE.format(name=name, statements=MIGRATIONS[name]), lambda: name in applied())

    if "version" not in (found := tables()):
        schema = "" if connection.execute(_HAS_SCHEMA).rowcount else "CREATE SCHEMA harness;"
        step(schema + _FIRST_TABLES, lambda: "version" in tables())
    ((version,),) = connection.execute("SELECT max(version) FROM harness.version")
    if version != VERSION:
        raise LogError(
            f"the schema harness in {database} is at version {version}, "
            f"and this release knows only version {VERSION}"
        )
    try:
        if "migrations" not in found:
            step(_MIGRATIONS_TABLE, lambda: "migrations" in tables())
        done = applied()
        for name in MIGRATIONS:
            if name not in done:
                migrate(name)
    except psycopg.errors.InsufficientPrivilege as error:
        raise StorageError(
            f"cannot bring the schema harness in {database} up to date: {error.diag.message_primary}. "
            "Run `harness ls` once as the role that owns the schema, and grant this role the new tables"
        ) from error
