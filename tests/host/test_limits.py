"""What a host takes for an input, and gives back."""

import asyncio
from contextlib import nullcontext

import pytest
import trio

import harness
from harness import deletion
from harness.host import host as host_module
from tests.host.kit import Desk, standings, until, until_closed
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


@pytest.mark.parametrize("method", ["messages", "wait"])
async def test_sixteen_logs_are_read_at_once(store, autojump_clock, monkeypatch, method):
    async def stuck(session_id, after=0):
        reading.append(session_id)
        yield await trio.sleep_forever()

    reading = []
    monkeypatch.setattr(store, "read", stuck)
    async with host_on(store, Desk()) as host, trio.open_nursery() as callers:
        for number in range(20):
            callers.start_soon(getattr(host, method), f"s{number}")
        await trio.sleep(1)
        callers.cancel_scope.cancel()
    assert len(reading) == 16


async def test_two_hundred_sessions_open_at_once_and_ten_thousand_inputs_may_wait(
    store, autojump_clock, caplog
):
    async def stuck(session_id):
        opening.append(session_id)
        await trio.sleep_forever()

    opening = []
    caplog.set_level("ERROR", "harness.host")
    async with host_on(store, stuck) as host, trio.open_nursery() as senders:
        for number in range(203):
            senders.start_soon(host.send, f"s{number}", "hello")
        await trio.sleep(1)
        assert (len(opening), host._context.backlog.value) == (200, 10_000 - 203)
        senders.cancel_scope.cancel()


@pytest.mark.parametrize(
    "option",
    [
        *({"max_open": each} for each in (-1, True, 1.5, "2")),
        *({"program": each} for each in ("", "a b", 7, "x" * 201)),
    ],
)
def test_an_option_of_the_wrong_type_or_size_is_named(store, option):
    with pytest.raises(harness.ConfigError, match=next(iter(option))):
        harness.Host(store, Desk(), **option)


async def test_every_method_says_that_the_host_is_not_entered_or_has_left(store, autojump_clock):
    async def events(name):
        host.events(name)

    async def assert_all_raise(kind):
        stream, send = lambda name: anext(host.stream(name, "one")), lambda name: host.send(name, "one")
        for method in (events, stream, send, host.wait, host.detach, host.metadata, host.delete):
            with pytest.raises(kind, match="host"):
                await method("s")

    host = host_on(store, Desk())
    await assert_all_raise(harness.ConfigError)
    async with host:
        await host.send("s", "one")
        with pytest.raises(harness.InputError, match="an input id"):
            await host.wait("s", input_id="")
    await assert_all_raise(harness.SessionClosed)


async def test_a_host_that_is_used_under_asyncio_names_the_one_that_fits(store):
    async with host_on(store, Desk()) as entered:
        for attempt in (host_on(store, Desk()).__aenter__(), entered.wait("s")):
            with pytest.raises(harness.ConfigError, match=r"harness\.aio"):
                await trio.to_thread.run_sync(asyncio.run, attempt)


@pytest.mark.parametrize(("busy", "deleted"), [(4, True), (5, False)])
async def test_deleting_stops_a_session_that_keeps_opening_five_times(
    store, autojump_clock, monkeypatch, busy, deleted
):
    async def reopened(*arguments):
        attempts.append(await standings(store))
        if len(attempts) > busy:
            return await delete(*arguments)
        await host.send("s", "use work")
        raise harness.SessionBusy("a message came in between")

    attempts, delete = [], deletion.delete
    monkeypatch.setattr(deletion, "delete", reopened)
    async with host_on(store, Desk()) as host:
        await host.send("s", "use work")
        with nullcontext() if deleted else pytest.raises(harness.SessionBusy):
            await host.delete("s")
    assert (attempts, not await store.sessions()) == ([{"s": "stopped"}] * 5, deleted)


@pytest.mark.parametrize("kind", [harness.LogError, harness.StorageError, harness.SessionNotFound])
async def test_a_session_that_cannot_be_stopped_is_still_deleted(store, autojump_clock, monkeypatch, kind):
    async def stop(*arguments):
        raise kind("it cannot be stopped")

    async with host_on(store, Desk()) as host:
        await host.send("s", "one")
        await host.wait("s")
        monkeypatch.setattr(host, "stop", stop)
        await host.delete("s")
    assert not await store.sessions()


async def test_a_session_that_is_listed_as_unfinished_is_replayed_only_under_its_lock(
    store, autojump_clock, monkeypatch
):
    async with host_on(store, desk := Desk(idempotent=True)) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
    monkeypatch.setattr("harness.host.supervisor.replay", lambda *_: pytest.fail("read without the lock"))
    desk.gate.set()
    async with host_on(store, desk, resume=True):
        await until_closed(store, "done", "s")
