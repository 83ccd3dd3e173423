"""A reader gets the text of a session that another process runs."""

import pytest
import trio

import harness
from harness.protocols import Reply, Text
from tests.host.kit import Desk, logged
from tests.host.relays import Tapped, host_on, next_of

TEXT = "text_delta", "text_reset", "model_response"


class Talker:
    """A model that says the words that it is fed, and ends its reply at `None`."""

    name = "test/talker"

    def __init__(self):
        self.feed, self._words = trio.open_memory_channel(100)

    async def respond(self, request, exchange):
        said = ""
        while word := await self._words.receive():
            exchange.text(word)
            said += word
        return Reply((Text(said),))


async def test_a_reader_on_another_host_gets_the_text_as_it_streams(new_store):
    agent, store = harness.Agent(model := Talker()), new_store()
    async with host_on(new_store(), lambda id: agent) as owner, host_on(store, Desk()) as host:
        await owner.send("s", "Speak.")
        reader = host.events("s")
        for _ in ("one opening", "and the next"):
            for word in ("Hello ", "there."):
                model.feed.send_nowait(word)
                assert await next_of(reader, *TEXT) == ("text_delta", word)
            model.feed.send_nowait(None)
            assert await next_of(reader, *TEXT) == ("model_response", "Hello there.")
            await next_of(reader, "closed")
            await owner.send("s", "Again.")
        await reader.aclose()


@pytest.mark.parametrize("next_owner", ["here", "elsewhere"])
async def test_a_reader_is_told_to_reset_when_the_owner_falls_silent(store, next_owner, autojump_clock):
    store.relay, agent = Tapped(), harness.Agent(model := Talker())
    async with host_on(store, lambda id: agent) as host, host_on(store, lambda id: agent) as third:
        reader = host.events("s")
        async with host_on(store, lambda id: agent) as owner:
            await owner.send("s", "Speak.")
            model.feed.send_nowait("Half a")
            assert await next_of(reader, *TEXT) == ("text_delta", "Half a")
            store.relay.copies = lambda message: 0
        store.relay.copies = lambda message: 1
        await (host if next_owner == "here" else third).send("s", "Go on.")
        model.feed.send_nowait("Whole.")
        assert (await next_of(reader, *TEXT))[0] == "text_reset"
        assert await next_of(reader, "text_delta") == ("text_delta", "Whole.")


async def test_a_lost_letter_leaves_no_hole_in_the_text(store, autojump_clock):
    store.relay = Tapped(lambda message: 2 * (b'"two "' not in message))
    agent, shown = harness.Agent(model := Talker()), [""]
    async with host_on(store, lambda id: agent) as owner, host_on(store, Desk()) as host:
        await owner.send("s", "Count.")
        reader = host.events("s")
        for word in ("one ", "two ", "three "):
            model.feed.send_nowait(word)
            with trio.move_on_after(0.5):
                while True:
                    kind, text = await next_of(reader, *TEXT)
                    shown.append(shown[-1] + text if kind == "text_delta" else "")
    assert shown == ["", "one ", "", "one two three "]


async def test_a_reader_gets_progress_and_every_record_once_and_costs_nothing_once_it_has_left(
    store, autojump_clock
):
    store.relay, desk = Tapped(), Desk()
    async with host_on(store, desk) as owner, host_on(store, Desk()) as host:
        await owner.send("s", "use work")
        await trio.sleep(60)
        assert not store.relay.posted
        reader, whole = host.events("s"), await logged(store, "s")
        assert [await anext(reader) for _ in whole] == whole
        with trio.move_on_after(0.5):
            await anext(reader)
        desk.started[0].progress("nearly")
        assert await next_of(reader, "progress") == ("progress", "nearly")
        await reader.aclose()
        await trio.sleep(10)
        store.relay.posted.clear()
        desk.started[0].progress("unheard")
        desk.gate.set()
        await owner.wait("s")
        with trio.move_on_after(30):
            await next_of(host.events("s", len(await logged(store, "s"))), "input")
        assert not store.relay.posted


async def test_a_stream_works_through_another_host(store, autojump_clock):
    agent = harness.Agent(model := Talker(), store=store)
    async with agent.open("s"), host_on(store, Desk()) as host:
        model.feed.send_nowait("One ")
        seen, words = [], ["two.", None]
        async for text in (stream := host.stream("s", "Count.")):
            seen.append(text)
            model.feed.send_nowait(words.pop(0))
    assert (seen, stream.result.status) == (["One ", "One two."], "done")
