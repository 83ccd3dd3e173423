"""Migrations of the released schema, directly and through PgBouncer."""

from pathlib import Path

import psycopg
import pytest
import trio

from harness.errors import StorageError
from harness.logs import list_sessions
from harness.stores.postgres import PostgresStore, schema
from harness.testing import audit
from tests.postgres import PASSWORD, execute

DUMP = Path(__file__).parents[1] / "released/0.1.0/postgres.sql"
NOT_REPEATABLE = {
    "first": "ALTER TABLE harness.sessions ADD colour text; SELECT pg_sleep(0.1)",
    "second": "CREATE INDEX colours ON harness.sessions (colour)",
}


@pytest.fixture
def released(postgres_url, monkeypatch):
    execute(postgres_url, DUMP.read_text())
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS | NOT_REPEATABLE)
    return postgres_url


def applied(url):
    return {name for (name,) in execute(url, "SELECT name FROM harness.migrations")}


@pytest.mark.parametrize("through_pooler", [False, True])
async def test_many_that_start_at_once_migrate_once_and_lose_nothing(postgres, released, through_pooler):
    commits = execute(released, "SELECT * FROM harness.commits ORDER BY last_seq")
    with postgres.pooled() as pooled:
        url = pooled.url(released.partition("?")[0].rpartition("/")[2]) if through_pooler else released
        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(PostgresStore(url).sessions)
    assert applied(released) == set(schema.MIGRATIONS)
    assert execute(released, "SELECT * FROM harness.commits ORDER BY last_seq") == commits
    assert (await audit(PostgresStore(released), "ticket")).breaches == ()
    assert execute(released, "SELECT * FROM harness.version") == [(1,)]  # The only one that 0.1.0 accepts.


async def test_rows_that_the_earlier_release_writes_are_listed_before_and_after_the_migration(released):
    store = PostgresStore(released)
    for _ in range(2):
        found = (await list_sessions(store, subagents=True)).sessions
        assert {entry.id for entry in found} == {info.id for info in await store.sessions()} != set()
        for entry in found:
            first, *_ = [commit async for commit in store.read(entry.id)]
            assert (entry.created, entry.parent) == (first.at, first.records[0].parent)
        execute(released, "UPDATE harness.sessions SET created = DEFAULT, parent = DEFAULT")


async def test_a_migration_that_fails_leaves_no_trace_and_is_tried_again(released):
    schema.MIGRATIONS["third"] = "CREATE TABLE harness.extra (); SELECT 1 / 0"
    with pytest.raises(StorageError, match="division by zero"):
        await PostgresStore(released).sessions()
    assert "third" not in applied(released)
    schema.MIGRATIONS["third"] = "CREATE TABLE harness.extra ()"
    await PostgresStore(released).sessions()
    assert "third" in applied(released)


async def test_a_migration_waits_for_a_backup_without_blocking_the_running_release(released):
    with psycopg.connect(released) as backup, trio.fail_after(15):
        backup.execute("SELECT FROM harness.sessions")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(PostgresStore(released).sessions)
            while not execute(released, "SELECT 1 FROM pg_locks WHERE NOT granted"):
                await trio.sleep(0.02)
            write = "SET statement_timeout = '10s'; UPDATE harness.sessions SET updated = 1"
            await trio.to_thread.run_sync(execute, released, write)
            backup.rollback()
    assert applied(released) == set(schema.MIGRATIONS)


async def test_the_migrations_of_a_later_release_are_no_obstacle(released):
    await PostgresStore(released).sessions()
    del schema.MIGRATIONS["second"]
    assert [info.id for info in await PostgresStore(released).sessions()] == ["ticket"]


async def test_a_role_that_may_not_migrate_is_told_what_to_do(released):
    execute(
        released,
        f"""CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA harness TO clerk;
        GRANT ALL ON ALL TABLES IN SCHEMA harness TO clerk""",
    )
    with pytest.raises(StorageError, match=r"up to date: permission denied.*role that owns the schema"):
        await PostgresStore(released.replace("tester", "clerk")).sessions()
