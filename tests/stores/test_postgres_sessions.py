"""Whole sessions on PostgreSQL."""

import pytest
import trio

from harness.agent import Agent
from harness.errors import SessionBusy, StorageError
from harness.logs import fork
from harness.stores.postgres import PostgresStore
from harness.testing.scripted import ScriptedModel, call
from harness.tools import bash
from tests.postgres import execute
from tests.stores.logs import read


async def test_a_session_is_resumed_and_forked_by_other_agents(postgres_url):
    await Agent(ScriptedModel(["one"]), store=postgres_url).run("a \0 b", session="s")
    await fork(PostgresStore(postgres_url), "s", turn=1, session="t")
    for name in "st":
        model = ScriptedModel(lambda request: "two")
        await Agent(model, store=postgres_url).run("again", session=name)
        assert [item.text for item in model.requests[-1].items] == ["a \0 b", "one", "again"]


@pytest.mark.parametrize("learns_at", ["append", "renewal"])
async def test_a_session_that_was_taken_ends_and_logs_nothing_more(postgres_url, learns_at):
    store = PostgresStore(postgres_url, lease=1000 if learns_at == "append" else 0.5)
    other = PostgresStore(postgres_url)
    started, taken = trio.Event(), trio.Event()

    async def work() -> str:
        """Work."""
        started.set()
        await taken.wait()
        return "late"

    model = ScriptedModel([call("work"), "never"])
    with pytest.raises(StorageError, match="no longer owns session s"):
        async with Agent(model, tools=[work], store=store).open("s") as session:
            await session.send("Go.")
            await started.wait()
            execute(postgres_url, "UPDATE harness.sessions SET token = NULL")
            owner = await other.acquire("s", create=False)
            if learns_at == "append":
                taken.set()
            with trio.fail_after(60):
                await session.wait()
    assert ((await read(other))[-1].last_seq, len(model.requests)) == (owner.last_seq, 1)
    await other.release(owner)


def builder(store, workspace):
    def reply(request):
        command = "echo ran >>runs; until [ -e go ]; do sleep 0.02; done; echo built"
        return call("Bash", command=command) if len(request.items) == 1 else request.items[-1].text

    return Agent(ScriptedModel(reply), tools=[bash()], workspace=workspace, store=store)


async def test_an_owner_paused_between_its_commit_and_the_start_runs_nothing_twice(postgres_url, tmp_path):
    paused, woken = trio.Event(), trio.Event()

    class Pausing(PostgresStore):
        async def append(self, owner, commit):
            await super().append(owner, commit)
            if any(record.tag == "transition" for record in commit.records):
                paused.set()
                await woken.wait()

    (tmp_path / "go").touch()
    with pytest.raises(StorageError, match="no longer owns"):
        async with builder(Pausing(postgres_url, lease=1000), tmp_path).open("s") as old:
            await old.send("Go.")
            await paused.wait()
            execute(postgres_url, "UPDATE harness.sessions SET token = NULL")
            result = await builder(postgres_url, tmp_path).run(session="s")
            woken.set()
    assert (result.text, (tmp_path / "runs").read_text()) == ("built", "ran\n")


async def test_a_former_owner_cancels_nothing(postgres_url, tmp_path):
    with pytest.raises(StorageError, match="no longer owns"):
        async with builder(PostgresStore(postgres_url, lease=1000), tmp_path).open("s") as old:
            await old.send("Go.")
            while not (tmp_path / "runs").exists():
                await trio.sleep(0.02)
            execute(postgres_url, "UPDATE harness.sessions SET token = NULL")
            await old.stop()
    (tmp_path / "go").touch()
    assert (await builder(postgres_url, tmp_path).run(session="s")).text == "built"


async def test_a_function_that_ends_while_the_database_is_away_is_logged(postgres, postgres_url):
    """The outage outlasts both the lease and the store's timeout."""

    async def work() -> str:
        """Work."""
        await trio.to_thread.run_sync(postgres.stop)
        nursery.start_soon(bring_back)
        return "worked"

    async def bring_back():
        await trio.sleep(1.5)
        await trio.to_thread.run_sync(postgres.start)

    model, store = ScriptedModel([call("work"), "Done."]), PostgresStore(postgres_url, lease=0.3, timeout=0.5)
    async with trio.open_nursery() as nursery:
        result = await Agent(model, tools=[work], store=store).run("Go.")
    assert (result.status, model.requests[-1].items[-1].text) == ("done", "worked")


async def test_a_lease_that_ran_out_in_an_outage_is_not_taken_at_once(postgres, postgres_url):
    store, rival = PostgresStore(postgres_url, lease=1000), PostgresStore(postgres_url, lease=1000)
    owner = await store.acquire("s", create=True)
    execute(postgres_url, "UPDATE harness.sessions SET expires = now()")
    await rival.sessions()
    postgres.stop()
    with trio.move_on_after(0.5):
        await rival.sessions()
    postgres.start()
    with pytest.raises(SessionBusy):
        await rival.acquire("s", create=True)
    await store.release(owner)
