"""A host decides nothing about a session before it holds the lock."""

from contextlib import asynccontextmanager

import pytest
import trio

import harness
from harness.testing import ScriptedModel
from tests.host.kit import Desk, logged, until


class NoSwearing:
    def __init__(self, logged):
        self.seen = set(logged)

    def admit(self, item):
        if "darn" in str(item.payload):
            raise harness.InputError("mind your language")
        return item.id not in self.seen and not self.seen.add(item.id)


async def test_a_message_that_the_agent_s_inbox_refuses_lifts_no_stop(store, autojump_clock):
    async def slow(request):
        await trio.sleep(100)
        return "Deleted."

    agent = harness.Agent(model := ScriptedModel(slow), inbox=NoSwearing)
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Delete it all.")
        await trio.sleep(1)
        await host.stop("s")
        before = await logged(store, "s")
        with pytest.raises(harness.InputError, match="language"):
            await host.send("s", "darn")
        await trio.sleep(600)
        assert (await host.wait("s")).status == "stopped"
    assert (await logged(store, "s"), len(model.requests)) == (before, 1)


async def test_a_session_that_is_replaced_just_before_the_lock_is_read_again(
    store, monkeypatch, autojump_clock
):
    model, acquire = ScriptedModel(lambda request: "ok"), store.acquire
    agent = harness.Agent(model, store=store)
    await agent.run("A secret.", session="s")

    async def replace_first(session_id, *, create):
        monkeypatch.setattr(store, "acquire", acquire)
        await store.delete("s")
        await agent.run("A fresh start.", session="s")
        return await acquire(session_id, create=create)

    monkeypatch.setattr(store, "acquire", replace_first)
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Next.")
        await host.wait("s")
    assert [item.text for item in model.requests[-1].items] == ["A fresh start.", "ok", "Next."]


async def test_a_second_host_touches_nothing_of_a_session_that_another_owns(store, autojump_clock):
    desk, touched = Desk(), []

    class Server:
        @asynccontextmanager
        async def connect(self):
            touched.append("server")
            yield []

    def agent_for(session_id):
        touched.append("agent")
        return harness.Agent(desk.model, tools=[Server()])

    async with harness.Host(store, desk, detach_timeout=0) as owner:
        await owner.send("s", "use work")
        await until(lambda: desk.started)
        async with harness.Host(store, agent_for, deps_for=touched.append) as other:
            await trio.sleep(60)
            assert await other.send("s", "hello")
    assert touched == []


async def test_a_host_compacts_and_configures_as_a_session_does(store, autojump_clock):
    desk = Desk()
    async with harness.Host(store, desk) as host:
        await host.send("s", "one")
        await host.wait("s")
        assert await host.configure("s", effort="high", input_id="c")
        assert not await host.configure(session_id="s", effort="low", input_id="c")
        await host.compact("s")
        await host.wait("s")
    assert (desk.model.requests[-1].purpose, desk.model.requests[-1].effort) == ("summary", "high")


@pytest.mark.parametrize("through", ["host", "read_events"])
async def test_a_reader_whose_steps_time_out_reads_the_log_once(store, through, monkeypatch, autojump_clock):
    await harness.Agent(ScriptedModel(["ok"]), store=store).run("hello", session="s")
    whole, read, reads, seen = await logged(store, "s"), store.read, [], []

    async def slowly(*arguments, **options):
        reads.append(options)
        await trio.sleep(5)
        async for commit in read(*arguments, **options):
            yield commit

    monkeypatch.setattr(store, "read", slowly)
    async with harness.Host(store, Desk(), resume=False) as host:
        reader = host.events("s") if through == "host" else harness.read_events(store, "s", follow=True)
        for _ in range(200):
            with trio.move_on_after(0.1):
                seen.append(await anext(reader))
    assert (seen, len(reads)) == (whole, 1)


async def test_a_reader_gets_what_another_host_logged_between_two_openings_here(store, autojump_clock):
    async with harness.Host(store, Desk()) as one, harness.Host(store, Desk()) as other:
        reader = one.events("s")
        for host in (one, other, one):
            await host.send("s", "hello")
            await host.wait("s")
        whole, seen = await logged(store, "s"), []
        while len(seen) < len(whole):
            seen += [event] if (event := await anext(reader)).seq else []
    assert seen == whole


async def test_a_host_refuses_a_model_object_that_it_would_forget(store, autojump_clock):
    async with harness.Host(store, Desk()) as host:
        await host.send("s", "hello")
        with pytest.raises(harness.ConfigError, match="give its name"):
            await host.configure("s", model=ScriptedModel([]))


async def test_a_reader_does_not_run_on_into_a_new_session_of_the_same_id(store, autojump_clock):
    async with harness.Host(store, Desk()) as host:
        reader = host.events("s")
        await host.send("s", "Alice")
        while (await anext(reader)).type != "closed":
            pass
        await host.wait("s")
        await store.delete("s")
        await host.send("s", "Bob")
        with pytest.raises(harness.SessionNotFound):
            await anext(reader)
