"""Whole sessions on PostgreSQL."""

import pytest
import trio

from harness.agent import Agent
from harness.errors import StorageError
from harness.logs import fork
from harness.stores.postgres import PostgresStore
from harness.testing.scripted import ScriptedModel, call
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
