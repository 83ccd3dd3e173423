"""The PostgreSQL store against a real server: its schema, its connections and its messages."""

import re
import sys
import traceback
from pathlib import Path

import pytest
import trio

from harness.errors import ConfigError, LogError, SessionNotFound, StorageError
from harness.protocols import Text
from harness.records.inputs import Input, Message
from harness.records.log import AnswerAccepted, Commit
from harness.stores import open_store
from harness.stores.postgres import PostgresStore, sql
from harness.stores.postgres.store import FIRST_SPAN, SPAN
from harness.testing.store_conformance import StoreConformance
from tests import postgres as servers
from tests.postgres import PASSWORD, execute
from tests.stores.logs import LOG, commit, read, stream, write

BACKENDS = (
    "SELECT pid FROM pg_stat_activity WHERE application_name = 'harness' AND datname = current_database()"
)


@pytest.fixture
def store(postgres_url):
    return open_store(postgres_url)


class TestPostgresStore(StoreConformance):
    @pytest.fixture
    def store(self, postgres):
        self.url = postgres.url()
        yield open_store(self.url)
        execute(self.url, "DROP SCHEMA IF EXISTS harness CASCADE")

    def reopen(self, store):
        return PostgresStore(self.url, lease=3)


async def test_many_that_start_at_once_make_the_schema_once(postgres_url):
    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(write, PostgresStore(postgres_url), LOG, f"s{number}")
    assert execute(postgres_url, "SELECT * FROM harness.version") == [(1,)]
    assert len(await PostgresStore(postgres_url).sessions()) == 8


async def test_commits_of_more_records_than_a_statement_reads_are_read_whole(store):
    log = []
    for size in (FIRST_SPAN + 1, 1, 9 * SPAN, 1, SPAN):
        log.append(Commit(log[-1].last_seq + 1 if log else 1, 1.5, (AnswerAccepted(),) * size))
    await write(store, log)
    assert await read(store) == log
    assert await read(store, after=log[2].seq) == log[2:]


async def test_a_page_of_a_log_touches_only_its_own_rows_whatever_the_planner_expects(store, postgres_url):
    await store.create("s", stream(map(commit, range(1, 2001))))
    statement = sql.READ % {"id": "'s'", "after": 0, "until": FIRST_SPAN, "bytes": 2**20}
    plan = execute(postgres_url, f"EXPLAIN ANALYZE {statement}")
    assert max(map(int, re.findall(r"actual \S+ rows=(\d+)", str(plan)))) == FIRST_SPAN


async def test_a_role_needs_no_more_than_a_schema_of_its_own(postgres_url):
    execute(postgres_url, f"CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'")
    store = PostgresStore(postgres_url.replace("tester", "modest"))
    with pytest.raises(StorageError, match="permission denied for database"):
        await store.sessions()
    execute(postgres_url, "CREATE SCHEMA harness AUTHORIZATION modest")
    await write(store, LOG)
    assert await read(store) == LOG


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("version SET version = 2", "at version 2, .* only version 1"),
        ("sessions SET format = 2", "format 2, .* only format 1"),
    ],
)
async def test_a_later_release_s_data_is_refused(store, postgres_url, change, message):
    await write(store, LOG)
    execute(postgres_url, f"UPDATE harness.{change}")
    with pytest.raises(LogError, match=message):
        await read(store)
    for _ in ("once", "and it is not left locked"):
        with pytest.raises(LogError, match=message):
            await store.acquire("s", create=True)


@pytest.mark.parametrize("seq", [1, 2, 3])
async def test_a_missing_row_is_an_error_and_never_a_shorter_log(store, postgres_url, seq):
    await write(store, LOG)
    execute(postgres_url, f"DELETE FROM harness.commits WHERE last_seq = {seq}")
    with pytest.raises(LogError, match=f"record {seq} is missing"):
        await read(store)


async def test_a_damaged_blob_is_an_error_until_it_is_put_again(store, postgres_url):
    sha256 = await store.put_blob("s", b"image")
    execute(postgres_url, "UPDATE harness.blobs SET data = 'imago'")
    with pytest.raises(LogError, match="damaged"):
        await store.get_blob("s", sha256)
    await store.put_blob("s", b"image")
    assert await store.get_blob("s", sha256) == b"image"


async def test_a_follower_never_runs_on_into_a_later_session_of_the_same_id(store):
    await write(store, LOG[:1])
    follower = store.read("s", follow=True)
    await anext(follower)
    await store.delete("s")
    await store.create("s", stream(LOG))
    with pytest.raises(SessionNotFound):
        await anext(follower)


async def test_ids_that_differ_only_in_case_are_two_sessions(store):
    await write(store, LOG, "Ticket")
    await write(store, LOG[:1], "ticket")
    assert (await read(store, "Ticket"), await read(store, "ticket")) == (LOG, LOG[:1])


async def test_the_query_in_the_docs_reads_any_text(store, postgres_url):
    query = re.search(r"```sql(.*?)```", (Path(__file__).parents[2] / "docs/stores.md").read_text(), re.S)[1]
    await write(store, [Commit(1, 0, (Input("m", Message((Text("é\0"),))),))], "ticket-42")
    ((body,),) = execute(postgres_url, query)
    assert body["records"][0]["payload"]["content"][0]["text"] == "é\0"


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
async def test_the_database_s_encoding_does_not_matter(postgres, encoding):
    execute(postgres.url(), f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    await write(store := PostgresStore(postgres.url(encoding.lower())), LOG)
    assert ([info.id for info in await store.sessions()], await read(store)) == (["s"], LOG)


async def test_sessions_share_a_few_connections_which_close_with_the_last_user(postgres, postgres_url):
    postgres_url = postgres_url.replace(str(postgres.host), str(postgres.folder))  # A pooler would hide them.
    async with PostgresStore(postgres_url, connections=4).connect() as store:
        async with trio.open_nursery() as nursery:
            for number in range(60):
                nursery.start_soon(write, store, LOG, f"s{number}")
        backends = set(execute(postgres_url, BACKENDS))
        assert 1 <= len(backends) <= 4
        assert [info.last_seq for info in await store.sessions()] == [3] * 60
        assert set(execute(postgres_url, BACKENDS)) == backends
    with trio.fail_after(60):
        while execute(postgres_url, BACKENDS):
            await trio.sleep(0.02)


def test_one_store_serves_one_trio_run_after_another(store):
    for seq in (1, 2):
        trio.run(write, store, [commit(seq)])
    assert trio.run(read, store) == [commit(1), commit(2)]


def told(error):
    """Return everything that a traceback would print, except source lines."""
    links = traceback.format_exception(error)
    return "".join(line for line in links if not line.startswith("  File"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PASSWORD, f"{PASSWORD}x", "authentication failed"),
        ("@/postgres", "@/absent", 'database "absent" does not exist'),
        ("port=5432", "port=5433", "No such file or directory"),
    ],
)
async def test_a_server_that_cannot_be_used_gets_one_line_without_the_password(postgres, old, new, cause):
    store = PostgresStore(postgres.url().replace(old, new))
    with pytest.raises(StorageError, match=f"^cannot use postgresql://.*{cause}.*$") as caught:
        await store.acquire("s", create=True)
    assert PASSWORD not in told(caught.value) + repr(store)


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://me:a@SECRET@localhost/db",
        "postgresql://me:1/SECRET@localhost/db",
        "postgresql://me:%SECRET@localhost/db",
        "postgresql://me:%ffSECRET@localhost/db",
        "postgresql://me:SECRET/db",
        "postgresql://me:SECRET@[::1/db",
        "postgresql://localhost/db?password=a&SECRET",
        "postgresql://localhost/db&password=SECRET",
        "postgresql://localhost;Password=SECRET",
        "postgresql:/me:SECRET@localhost/db",
        "postgresql+psycopg://me:SECRET@localhost/db",
        "host=localhost password=SECRET",
    ],
)
def test_a_malformed_url_is_refused_without_being_repeated(postgres, location):
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        open_store(location)
    assert "SECRET" not in told(caught.value)


def test_a_url_is_taken_as_people_write_it(postgres):
    for url in ("postgres://me:p%40ss@localhost:6/db", " PostgreSQL://localhost:6/db?password=pass\r\n"):
        assert repr(open_store(url)) == "PostgresStore('postgresql://localhost:6/db')"


@pytest.mark.parametrize("option", [{"lease": 0}, {"timeout": float("nan")}, {"connections": 1}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ConfigError, match=f"^{next(iter(option))} must be"):
        PostgresStore("postgresql://", **option)


def test_without_psycopg_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r"trio-harness\[postgres\]"):
        open_store("postgresql://")


@pytest.mark.parametrize(("value", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_without_the_server_these_tests_skip_unless_that_is_forbidden(monkeypatch, value, outcome):
    monkeypatch.setenv("HARNESS_TEST_SERVERS", value)
    monkeypatch.setattr(servers, "find_programs", lambda: None)
    with pytest.raises(outcome.Exception, match="install"), servers.running_server():
        pass
