"""Any host reaches any session, whoever owns it."""

import io
import random
from contextlib import AsyncExitStack

import PIL.Image
import pytest
import trio

import harness
from harness.logs import forwarding
from harness.protocols import Image
from harness.testing import ScriptedModel
from tests.host.kit import Desk, assert_sound, logged, messages, standings, until
from tests.host.relays import Tapped, host_on, next_of


async def test_every_input_reaches_the_owner_and_so_does_every_refusal(new_store):
    there, here, store = Desk(), Desk(), new_store()
    PIL.Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    async with host_on(new_store(), there) as owner, host_on(store, here) as host:
        await owner.send("s", "use work")
        await until(lambda: there.started)
        assert await host.send("s", ["Look.", harness.image(png.getvalue())], input_id="m")
        assert not await host.send("s", "Look.", input_id="m")
        await until(lambda: there.model.requests[-1].items[-1].text.startswith("Look."))
        (image,) = (part for part in there.model.requests[-1].items[-1].content if isinstance(part, Image))
        assert (await store.get_blob("s", image.sha256)).startswith(b"\x89PNG")
        with pytest.raises(harness.InputError, match="no call 'nothing' that waits"):
            await host.approve("s", "nothing")
        with pytest.raises(harness.ConfigError, match="nowhere"):
            await host.configure("s", model="nowhere/nothing")
        assert await host.configure("s", effort="high")
        assert await host.compact("s")
        assert await host.resume("s")
        await host.stop("s", "Enough.")
        assert await standings(store) == {"s": "stopped"}
        assert "Enough." in "".join(event.text for event in await logged(store, "s"))
    assert (here.model.requests, await messages(store, "s")) == ([], ["use work", "Look."])
    await assert_sound(store)


async def test_a_session_that_a_program_keeps_open_is_waited_for_and_decided(store, autojump_clock):
    desk = Desk()
    agent = harness.Agent(desk.model, tools=desk.agent.config.tools, store=store)
    async with agent.open("s") as session, host_on(store, Desk()) as host:
        for decide in (host.approve, host.deny, host.cancel):
            await host.send("s", "use pay")
            (pending,) = (await host.wait("s")).approvals
            assert await decide("s", pending.id)
            assert await host.wait("s") == session.snapshot
        assert desk.paid == ["s"]
        await host.send("s", "one", input_id="first")
        await host.wait("s")
        await host.send("s", "fail")
        with pytest.raises(harness.ModelError, match="out of credit"):
            await host.wait("s")
        assert (await host.wait("s", input_id="first")).text == "saw one"
        await host.stop("s")
        assert (await session.wait()).status == "stopped"


async def test_a_stop_that_was_cancelled_before_it_began_leaves_the_session_in_reach(store, autojump_clock):
    agent = harness.Agent(Desk().model, store=store)
    async with agent.open("s") as session, host_on(store, Desk()) as host:
        await session.send("one")
        with trio.move_on_after(0) as scope:
            await session.stop()
        assert scope.cancelled_caught
        assert await host.send("s", "two")
        assert (await session.wait()).text == "saw two"


async def test_a_run_is_steered_and_stopped(store, autojump_clock, nursery):
    desk, results = Desk(), []
    agent = harness.Agent(desk.model, tools=desk.agent.config.tools, store=store)

    async def run():
        results.append(await agent.run("use work", session="s"))

    nursery.start_soon(run)
    await until(lambda: desk.started)
    async with host_on(store, Desk()) as host:
        await host.send("s", "hurry")
        await until(lambda: desk.model.requests[-1].items[-1].text == "hurry")
        await host.stop("s")
        assert await standings(store) == {"s": "stopped"}
    await until(lambda: results)
    assert (results[0].status, desk.ended) == ("stopped", [])


@pytest.mark.parametrize("sender", [0, 2], ids=["the owner", "a third host"])
async def test_a_message_behind_another_process_s_stop_is_answered(store, sender, autojump_clock):
    stopping = trio.Event()

    async def work() -> str:
        try:
            await trio.sleep_forever()
        finally:
            stopping.set()
            with trio.CancelScope(shield=True):
                await trio.sleep(1)

    agent = harness.Agent(Desk().model, tools=[work])
    async with AsyncExitStack() as stack:
        hosts = [await stack.enter_async_context(host_on(store, lambda id: agent)) for _ in range(3)]
        await hosts[0].send("s", "use work")
        await trio.sleep(5)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hosts[1].stop, "s")
            await stopping.wait()
            await hosts[sender].send("s", "again")
        assert (await hosts[sender].wait("s")).text == "saw again"


@pytest.mark.parametrize("lost", [b'"offer"', b'"accepted"'])
async def test_an_input_is_logged_once_if_its_owner_leaves_before_or_after_taking_it(
    store, lost, autojump_clock
):
    store.relay, desk, new = Tapped(lambda message: lost not in message), Desk(idempotent=True), []
    async with host_on(store, desk) as host, trio.open_nursery() as nursery:

        async def send():
            new.append(await host.send("s", "hurry"))

        async with host_on(store, desk) as owner:
            await owner.send("s", "use work")
            nursery.start_soon(send)
            await trio.sleep(30)
            assert not new
    assert (new, await messages(store, "s")) == ([True], ["use work", "hurry"])


async def test_a_host_that_leaves_does_not_claim_that_a_forwarded_input_was_not_logged(
    store, autojump_clock, nursery
):
    store.relay, errors = Tapped(lambda message: b'"accepted"' not in message), []

    async def send():
        with pytest.raises(harness.StorageError, match="same input_id") as caught:
            await host.send("s", "hurry")
        errors.append(caught.value)

    async with host_on(store, Desk()) as owner:
        await owner.send("s", "use work")
        async with host_on(store, Desk()) as host:
            nursery.start_soon(send)
            await trio.sleep(5)
        await until(lambda: errors)


async def test_a_holder_that_never_answers_is_busy_after_a_minute(store, autojump_clock):
    async with host_on(store, Desk()) as host:
        await host.send("s", "hello")
        await host.wait("s")
        await store.acquire("s", create=False)
        with (
            trio.fail_after(forwarding.SILENCE + 5),
            pytest.raises(harness.SessionBusy, match="not answered"),
        ):
            await host.send("s", "anyone?")
    assert await messages(store, "s") == ["hello"]


async def test_a_waiter_takes_the_session_up_when_its_owner_leaves(store, autojump_clock):
    here, results = Desk(idempotent=True), []
    here.gate.set()
    async with host_on(store, here) as host, trio.open_nursery() as nursery:

        async def wait():
            results.append(await host.wait("s"))

        async with host_on(store, Desk(idempotent=True)) as owner:
            await owner.send("s", "use work")
            nursery.start_soon(wait)
            await trio.sleep(200)
            await host.send("s", "hurry")
            assert not (results or here.started)
    assert ([result.status for result in results], here.ended) == (["done"], ["s"])


@pytest.mark.parametrize("seed", range(8))
async def test_lost_and_repeated_letters_and_changing_owners_lose_double_and_reorder_nothing(
    store, seed, autojump_clock
):
    chance = random.Random(seed)
    store.relay = Tapped(lambda message: chance.choice([0, 1, 1, 1, 2]))

    async def slow(request):
        await trio.sleep(chance.uniform(0, 3))
        return "ok"

    agent = harness.Agent(ScriptedModel(slow))

    async def send_all(name, host):
        async with trio.open_nursery() as sends:
            for number in range(15):
                sends.start_soon(send, host, f"{name}{number:02}")
                await trio.sleep(chance.choice([0.001, 0.3, 4]))

    async def send(host, text):
        assert await host.send("s", text)
        assert text in await messages(store, "s")

    async def disturb(hosts):
        while True:
            await trio.sleep(chance.uniform(0, 4))
            host = chance.choice(hosts)
            await (host.stop("s") if chance.random() < 0.3 else host.detach("s"))

    async with AsyncExitStack() as stack:
        hosts = [await stack.enter_async_context(host_on(store, lambda id: agent)) for _ in range(3)]
        await hosts[0].send("s", "first")
        async with trio.open_nursery() as background:
            background.start_soon(disturb, hosts)
            async with trio.open_nursery() as senders:
                for name, host in zip("abc", hosts, strict=True):
                    senders.start_soon(send_all, name, host)
            background.cancel_scope.cancel()
    found = await messages(store, "s")
    for name in "abc":
        assert [text for text in found if text[0] == name] == [f"{name}{number:02}" for number in range(15)]
    assert any(b'"offer"' in message for message in store.relay.posted)
    await assert_sound(store)


async def test_a_broken_relay_costs_the_owner_nothing(store, monkeypatch, caplog, autojump_clock):
    monkeypatch.setattr(store.relay, "listen", lambda address: 1 / 0)
    async with host_on(store, Desk()) as host:
        await host.send("s", "hello")
        assert (await host.wait("s")).text == "saw hello"
    assert "cannot reach session s" in caplog.text


class OwnStore:
    """Has the methods that the documentation of release 0.1.0 lists for a store, and no more."""

    def __init__(self):
        inner = harness.MemoryStore()
        self.acquire, self.append, self.release = inner.acquire, inner.append, inner.release
        self.read, self.create, self.sessions = inner.read, inner.create, inner.sessions
        self.delete, self.put_blob, self.get_blob = inner.delete, inner.put_blob, inner.get_blob


async def test_a_store_without_a_relay_is_busy_at_once_and_otherwise_works(autojump_clock):
    store, desk = OwnStore(), Desk()
    async with host_on(store, desk) as owner, host_on(store, Desk(), resume=True) as host:
        reader = host.events("s")
        await owner.send("s", "use work")
        for attempt in (lambda: host.send("s", "no"), lambda: host.stop("s"), lambda: host.wait("s")):
            with trio.fail_after(0.01), pytest.raises(harness.SessionBusy):
                await attempt()
        desk.gate.set()
        await next_of(reader, "closed")
        await owner.wait("s")
        await host.send("s", "yes")
        assert (await host.wait("s")).text == "saw yes"
    assert await messages(store, "s") == ["use work", "yes"]
