"""A host's readers."""

import pytest
import trio

import harness
from tests.host.kit import Desk, logged, until
from tests.host.test_reach import OwnStore


async def collect(reader, into):
    async for event in reader:
        into.append(event)


def texts(events, kind):
    return [event.text for event in events if event.type == kind]


async def test_a_reader_follows_from_before_creation_across_closes_until_the_host_leaves(
    store, autojump_clock
):
    desk, seen = Desk(), []
    async with trio.open_nursery() as nursery, harness.Host(store, desk) as host:
        nursery.start_soon(collect, host.events("s"), seen)
        await trio.sleep(10)
        await host.send("s", "use work")
        await until(lambda: texts(seen, "progress"))
        desk.gate.set()
        await host.wait("s")
        await host.send("s", "again")
        await host.wait("s")
        await trio.sleep(10)
    assert [event for event in seen if event.seq] == await logged(store, "s")
    assert "".join(texts(seen, "text_delta")) == "saw workedsaw again"
    assert texts(seen, "progress") == ["half way"]


async def test_a_reader_gets_the_records_that_another_host_logs(store, autojump_clock):
    seen = []
    async with trio.open_nursery() as nursery, harness.Host(store, Desk(), resume=False) as host:
        nursery.start_soon(collect, host.events("s"), seen)
        async with harness.Host(store, Desk()) as other:
            await other.send("s", "hello")
            await other.wait("s")
        await trio.sleep(10)
    assert seen == await logged(store, "s")


async def test_steps_that_time_out_lose_nothing(store, autojump_clock):
    seen = []
    async with harness.Host(store, Desk()) as host:
        reader = host.events("s")
        for text in ("one", "two"):
            await host.send("s", text)
            for _ in range(40):
                with trio.move_on_after(0.05):
                    seen.append(await anext(reader))
    assert [event for event in seen if event.seq] == await logged(store, "s")


async def test_text_of_a_reply_that_a_storage_error_cut_is_taken_back(store, monkeypatch, autojump_clock):
    class Stammering:
        name = "stammering"

        async def respond(self, request, exchange):
            exchange.text("Well")
            await trio.sleep_forever()

    async def fail(*arguments):
        raise harness.StorageError("the disk is full")

    seen, agent = [], harness.Agent(Stammering())
    async with trio.open_nursery() as nursery, harness.Host(store, lambda id: agent) as host:
        nursery.start_soon(collect, host.events("s"), seen)
        await host.send("s", "hello")
        await until(lambda: texts(seen, "text_delta"))
        monkeypatch.setattr(store, "append", fail)
        with pytest.raises(harness.StorageError):
            await host.send("s", "again")
        await trio.sleep(1)
    assert [event.type for event in seen[-2:]] == ["text_delta", "text_reset"]


async def test_a_position_must_be_a_record_of_a_session_that_exists(store, autojump_clock):
    async with harness.Host(store, Desk()) as host:
        with pytest.raises(harness.ConfigError, match="after must be"):
            host.events("s", "3")
        with pytest.raises(harness.SessionNotFound):
            await anext(host.events("s", 3))


async def test_without_a_relay_a_reader_still_waits_at_the_end_of_the_log(autojump_clock):
    store, seen = OwnStore(), []
    async with trio.open_nursery() as nursery, harness.Host(store, Desk()) as host:
        async with harness.Host(store, Desk()) as other:
            await other.send("s", "one")
            nursery.start_soon(collect, host.events("s"), seen)
            await trio.sleep(10)
            await other.send("s", "two")
        await trio.sleep(10)
    assert seen == await logged(store, "s")
