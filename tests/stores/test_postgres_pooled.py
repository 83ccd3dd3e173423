"""The PostgreSQL store through PgBouncer in transaction mode."""

import pytest
import trio

from harness import Agent, PostgresStore
from harness.testing import ScriptedModel
from harness.testing.store_conformance import StoreConformance
from tests.postgres import execute
from tests.stores.logs import LOG, stream, write


@pytest.fixture(scope="module")
def pooled(postgres):
    with postgres.pooled() as pooled:
        yield pooled


def database_with(postgres, pooled, setting):
    name = postgres.new_database().partition("?")[0].rpartition("/")[2]
    execute(postgres.url(), f"ALTER DATABASE {name} SET {setting}")
    return pooled.url(name)


class TestPooled(StoreConformance):
    @pytest.fixture
    def store(self, pooled):
        self.url = pooled.url()
        yield PostgresStore(self.url)
        execute(self.url, "DROP SCHEMA IF EXISTS harness CASCADE")

    def reopen(self, store):
        return PostgresStore(self.url, lease=3)


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_each_write_is_synchronous_as_it_commits(postgres, pooled, default, used):
    url = database_with(postgres, pooled, f"synchronous_commit = {default}")
    await (store := PostgresStore(url)).sessions()
    execute(
        url,
        """CREATE TABLE seen (name text, mode text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen VALUES (TG_TABLE_NAME, current_setting('synchronous_commit')); RETURN NULL;
        END $$""",
    )
    for table in (tables := ("blobs", "commits", "sessions")):
        execute(
            url,
            f"""CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON harness.{table}
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()""",
        )
    await write(store, LOG)
    await store.put_blob("s", b"data")
    await store.create("t", stream(LOG))
    await store.delete("s")
    assert execute(url, "SELECT DISTINCT * FROM seen ORDER BY 1") == [(table, used) for table in tables]
    assert execute(url, "SHOW synchronous_commit") == [(default,)]


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_many_sessions_share_a_few_server_connections(postgres, pooled, isolation):
    url = database_with(postgres, pooled, f"default_transaction_isolation = '{isolation}'")
    async with (
        Agent(ScriptedModel(lambda request: "Hello."), store=url) as agent,
        trio.open_nursery() as tasks,
    ):
        for number in range(20):
            tasks.start_soon(lambda name: agent.run("Hi.", session=name), f"s{number}")
    assert [info.closed for info in await PostgresStore(url).sessions()] == ["done"] * 20
