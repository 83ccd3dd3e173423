"""Metadata, listing and deleting, through a host."""

import asyncio
from datetime import timedelta
from functools import wraps

import pytest
import trio

import harness
from harness import aio
from harness.testing import ScriptedModel, audit, call
from tests.host.kit import Desk, logged, messages, standings, until

ANN = {"user": "ann"}


async def test_the_program_gets_the_metadata_when_a_session_is_created_and_ever_after(any_store):
    desk, seen = Desk(), []
    desk.gate.set()

    async def agent_for(session_id, metadata):
        seen.append(dict(metadata))
        metadata.clear()
        return desk.agent

    for given in (ANN, None):
        async with harness.Host(any_store, agent_for, deps_for=lambda _, metadata: metadata["user"]) as host:
            await host.send("s", "use work", metadata=given)
            await host.wait("s")
            assert await host.metadata("s") == ANN
            assert [entry.id for entry in (await host.sessions(metadata=ANN, status="done")).sessions] == [
                "s"
            ]
    assert [context.deps for context in desk.started] == ["ann", "ann"]
    assert seen and all(each == ANN for each in seen)
    assert "ann" not in repr([request.items for request in desk.model.requests])
    assert sum("'ann'" in repr(event.record) for event in await logged(any_store, "s")) == 1
    assert (await audit(any_store, "s")).breaches == ()


async def test_a_second_parameter_with_a_default_keeps_its_default(store):
    desk = Desk()
    async with harness.Host(store, lambda _, agent=desk.agent: agent, deps_for={"s": 1}.get) as host:
        await host.send("s", "hello", metadata=ANN)
        assert (await host.wait("s")).text == "saw hello"


async def test_a_decorator_that_supplies_an_argument_keeps_working(store):
    desk = Desk()

    def with_desk(function):
        @wraps(function)
        def wrapper(*arguments):
            return function(*arguments, desk)

        return wrapper

    async with harness.Host(store, with_desk(lambda _, desk: desk.agent)) as host:
        await host.send("s", "hello")
        assert (await host.wait("s")).text == "saw hello"


@pytest.mark.parametrize("first", ["hello", "use work"])
async def test_a_message_with_other_metadata_is_refused_by_any_host(store, first):
    async with harness.Host(store, desk := Desk()) as host, harness.Host(store, desk) as other:
        await host.send("s", first, metadata={"user": "ann", "team": "red"})
        for sender in (host, other):
            with pytest.raises(harness.InputError, match="'user' = 'bob'") as caught:
                await sender.send("s", "mine now", metadata={"user": "bob"})
            assert "ann" not in str(caught.value)
        await other.send("s", "again", metadata=ANN)
        desk.gate.set()
        await host.wait("s")
    assert await messages(store, "s") == [first, "again"]


async def test_an_agent_refuses_to_open_a_session_with_other_metadata(store):
    agent = harness.Agent(ScriptedModel(lambda _: "Hello."), store=store)
    await agent.run("Hi.", session="s", metadata=ANN)
    with pytest.raises(harness.InputError, match="never changes"):
        await agent.run("Mine.", session="s", metadata={"user": "bob"})
    async with agent.open("t", metadata=ANN):
        pass
    assert await messages(store, "s") == ["Hi."]
    assert {entry.id for entry in (await harness.list_sessions(store, metadata=ANN)).sessions} == {"s", "t"}


async def test_forks_and_subagents_have_the_metadata_of_their_original(store):
    helper = harness.Agent(ScriptedModel(["Helped."])).as_tool("helper", "Helps.")
    agent = harness.Agent(ScriptedModel([call("helper", task="Help."), "Done."]), tools=[helper], store=store)
    await agent.run("Go.", session="s", metadata=ANN)
    await harness.fork(store, "s", session="copy")
    found = (await harness.list_sessions(store, metadata=ANN, subagents=True)).sessions
    assert sorted(entry.parent for entry in found) == ["", "", "s"]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"user": 7}, "must be text"),
        ({"": "x"}, "not empty"),
        (["user"], "must be a dict"),
        ({"user": "\ud800"}, "Unicode"),
        ({"user": "x" * 8189}, "8,193 characters"),
        (dict.fromkeys(map(str, range(33)), ""), "33 entries"),
    ],
)
async def test_bad_metadata_is_refused_before_anything_is_stored(store, metadata, cause):
    async with harness.Host(store, Desk()) as host:
        with pytest.raises(harness.InputError, match=cause):
            await host.send("s", "hello", metadata=metadata)
    assert await standings(store) == {}


async def test_the_largest_metadata_is_listed(tmp_path):
    largest, store = {"k": "\0" * 8191}, harness.FileStore(tmp_path)
    await harness.Agent(ScriptedModel(["Hello."]), store=store).run("Hi.", metadata=largest)
    assert [entry.metadata for entry in (await harness.list_sessions(store)).sessions] == [largest]


@pytest.mark.parametrize(
    "options",
    [{"status": "finished"}, {"status": 1}, {"limit": 0}, {"order": "id"}, {"after": "x"}, {"after": 5}],
)
async def test_a_bad_listing_names_its_argument(store, options):
    with pytest.raises(harness.ConfigError, match=next(iter(options))):
        await harness.list_sessions(store, **options)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_deleting_ends_a_running_session_and_frees_its_id(any_store, elsewhere):
    async with harness.Host(any_store, desk := Desk()) as host, harness.Host(any_store, desk) as other:
        await host.send("s", "use work", metadata=ANN)
        await until(lambda: desk.started)
        await (other if elsewhere else host).delete("s")
        assert await standings(any_store) == {}
        with pytest.raises(harness.SessionNotFound):
            await host.delete("s")
        desk.gate.set()
        await host.send("s", "hello", metadata={"user": "bob"})
        await host.wait("s")
    assert (desk.ended, await messages(any_store, "s")) == ([], ["hello"])


class SlowToRelease(harness.MemoryStore):
    async def release(self, owner):
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        await super().release(owner)


async def test_a_resting_session_is_free_once_an_input_that_changes_nothing_returns(autojump_clock):
    async with harness.Host(store := SlowToRelease(), Desk()) as host:
        await host.send("s", "hello", input_id="m")
        await host.wait("s")
        assert not await host.send("s", "hello", input_id="m")
        await store.release(await store.acquire("s", create=False))
        await host.delete("s")  # It begins with a stop.
    assert await standings(store) == {}


async def test_deleting_by_age_keeps_what_works_waits_or_is_recent(store):
    async with harness.Host(store, desk := Desk()) as host:
        for name, text in {
            "old": "hello",
            "asks": "use pay",
            "works": "use work",
            "left": "use work",
        }.items():
            await host.send(name, text, metadata=ANN)
        await host.send("other", "hello")
        for name in ("old", "asks", "other"):
            await host.wait(name)
        await until(lambda: len(desk.started) == 2)
        await host.stop("left")
        await trio.sleep(0.01)
        assert await host.delete_old(timedelta(hours=1)) == []
        assert sorted(await host.delete_old(timedelta(0), metadata=ANN)) == ["left", "old"]
        assert set(await standings(store)) == {"asks", "works", "other"}
        desk.gate.set()


def test_asyncio_programs_can_do_the_same(tmp_path):
    agent = harness.Agent(ScriptedModel(lambda _: "Hello."), store=tmp_path)

    async def main():
        await aio.run(agent, "Hi.", session="a", metadata=ANN)
        async with aio.Host(tmp_path, lambda _, metadata: {"ann": agent}[metadata["user"]]) as host:
            assert "".join([text async for text in host.stream("b", "Hi.", metadata=ANN)]) == "Hello."
            await host.delete("a")
            return await host.sessions(metadata=ANN)

    assert [entry.id for entry in asyncio.run(main()).sessions] == ["b"]
