"""What a host takes for an input, and gives back."""

import pytest
import trio

import harness
from harness.host import host as host_module
from tests.host.kit import Desk, until
from tests.host.relays import host_on


async def test_a_resting_session_is_waited_for_without_a_slot_or_the_lock(store, autojump_clock):
    async with host_on(store, desk := Desk(), max_open=1) as host:
        await host.send("rests", "one")
        await host.wait("rests")
        await host.send("works", "use work")
        await until(lambda: desk.started)
        owner = await store.acquire("rests", create=False)
        with trio.fail_after(0.5):
            assert (await host.wait("rests")).text == "saw one"
        await store.release(owner)


async def test_every_input_gives_its_place_in_the_backlog_back(store, autojump_clock, monkeypatch):
    monkeypatch.setattr(host_module, "BACKLOG", 2)
    async with host_on(store, desk := Desk()) as host:
        await host.send("s", "use work", input_id="m")
        await until(lambda: desk.started)
        assert not await host.send("s", "use work", input_id="m")
        with pytest.raises(harness.InputError):
            await host.approve("s", "nothing")
        with pytest.raises(harness.SessionNotFound):
            await host.compact("unknown")
        await host.detach("s")
        await host.stop("s")
        assert host._context.backlog.value == 2


async def test_senders_past_the_backlog_wait_and_are_all_refused_when_the_host_leaves(
    store, autojump_clock, monkeypatch
):
    async def send(name):
        with pytest.raises(harness.SessionClosed):
            await host.send(name, "never logged")
        refused.append(name)

    monkeypatch.setattr(host_module, "BACKLOG", 1)
    refused = []
    async with trio.open_nursery() as senders, host_on(store, Desk(), max_open=1) as host:
        await host.send("works", "use work")
        for name in "abcd":
            senders.start_soon(send, name)
        await trio.sleep(1)
        assert len(host._supervisors) == 2
    assert (sorted(refused), [info.id for info in await store.sessions()]) == (list("abcd"), ["works"])


async def test_a_built_in_function_without_a_signature_gets_only_the_id(store, autojump_clock):
    async with host_on(store, desk := Desk(), deps_for=str) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
    assert desk.started[0].deps == "s"


async def test_a_required_second_parameter_gets_the_metadata_whatever_its_name(store, autojump_clock):
    async with host_on(store, desk := Desk(), deps_for=lambda name, tags: tags) as host:
        await host.send("s", "use work", metadata={"team": "a"})
        await until(lambda: desk.started)
    assert desk.started[0].deps == {"team": "a"}


async def test_an_unknown_or_illegal_id_is_refused_without_a_slot(store, autojump_clock):
    async with host_on(store, Desk(), max_open=1) as host:
        await host.send("works", "use work")
        with trio.fail_after(1), pytest.raises(harness.SessionNotFound):
            await host.wait("unknown")
        with pytest.raises(harness.ConfigError, match="not a session id"):
            await host.detach("not an id")


async def test_a_session_that_another_process_holds_is_left_to_it_quietly(store, autojump_clock, caplog):
    async with host_on(store, desk := Desk()) as owner:
        await owner.send("s", "use work")
        async with host_on(store, desk, resume=True):
            await trio.sleep(30)
    assert (len(desk.started), caplog.messages) == (1, [])


async def test_a_session_whose_lease_is_lost_ends_at_once(autojump_clock):
    class Leased(harness.MemoryStore):
        async def guard(self, owner):
            await trio.sleep(10)
            raise harness.StorageError("the lease has passed to another owner")

    async with host_on(Leased(), Desk()) as host:
        await host.send("s", "use work")
        with trio.fail_after(11), pytest.raises(harness.StorageError, match="the lease has passed"):
            await host.wait("s")


async def test_a_host_that_has_left_reads_no_messages(store, autojump_clock):
    async with host_on(store, Desk()) as host:
        await host.send("s", "one")
    with pytest.raises(harness.SessionClosed):
        await host.messages("s")


async def test_a_detach_behind_an_opening_that_fails_is_no_error(store, autojump_clock):
    async def agent_for(session_id):
        await trio.sleep(2)
        raise harness.ConfigError("no agent")

    async def send():
        with pytest.raises(harness.ConfigError, match="no agent"):
            await host.send("s", "one")

    async with host_on(store, agent_for) as host, trio.open_nursery() as senders:
        senders.start_soon(send)
        await trio.sleep(1)
        await host.detach("s")
    assert await store.sessions() == []
