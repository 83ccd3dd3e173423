"""A host's whole life, on each store."""

import pytest
import trio

import harness
from harness.host import recovery
from tests.host.kit import Desk, assert_sound, logged, messages, standings, until, until_closed
from tests.postgres import execute


@pytest.fixture
def quick_rounds(monkeypatch):
    monkeypatch.setattr(recovery, "PAUSE", 0.02)
    monkeypatch.setattr(recovery, "LONGEST_PAUSE", 0.02)


async def test_each_message_is_logged_once_and_in_order_however_often_it_is_sent(any_store):
    names, new = [f"s{n}" for n in range(6)], []

    async def deliver(name):
        for n in range(3):
            if await host.send(name, f"m{n}", input_id=f"id{n}"):
                new.append((name, n))

    async with harness.Host(any_store, Desk(), max_open=4) as host:
        async with trio.open_nursery() as nursery:
            for name in names * 2:
                nursery.start_soon(deliver, name)
        for name in names:
            assert (await host.wait(name)).text == "saw m2"
            assert await messages(any_store, name) == ["m0", "m1", "m2"]
        assert await standings(any_store) == dict.fromkeys(names, "done")
        await assert_sound(any_store)
    assert sorted(new) == [(name, n) for name in names for n in range(3)]


async def test_the_next_host_finishes_work_takes_approvals_and_serves_the_same_reader(any_store):
    old, new = Desk(idempotent=True), Desk(idempotent=True)
    async with harness.Host(any_store, old, detach_timeout=0) as host:
        reader = host.events("working")
        await host.send("working", "use work", input_id="m")
        await host.send("asking", "use pay")
        (pending,) = (await host.wait("asking")).approvals
        seen = [await anext(reader) for _ in range(3)]
        await until(lambda: old.started)
    assert await standings(any_store) == {"working": "detached", "asking": "needs_approval"}

    new.gate.set()
    async with harness.Host(any_store, new) as host:
        await until_closed(any_store, "done", "working")
        assert not await host.send("working", "use work", input_id="m")
        assert await host.approve("asking", pending.id, input_id="yes")
        assert (await host.wait("asking")).text == "saw paid"
        assert not await host.approve("asking", pending.id, input_id="yes")
        whole, reader = await logged(any_store, "working"), host.events("working", seen[-1].seq)
        seen += [await anext(reader) for _ in whole[3:]]
        await reader.aclose()
        await assert_sound(any_store)
    assert seen == whole
    assert [each.key for each in new.started] == [old.started[0].key]
    assert (old.ended, new.ended, new.paid) == ([], ["working"], ["asking"])


async def test_a_session_that_another_host_holds_is_taken_up_when_that_one_leaves(any_store, quick_rounds):
    old, new = Desk(idempotent=True), Desk(idempotent=True)
    new.gate.set()
    async with harness.Host(any_store, new) as newcomer:
        async with harness.Host(any_store, old, resume=False, detach_timeout=0) as host:
            await host.send("s", "use work")
            await until(lambda: old.started)
            await newcomer.send("s", "hurry")
            assert not new.started
        await until_closed(any_store, "done", "s")
        assert await messages(any_store, "s") == ["use work", "hurry"]
    assert new.ended == ["s"]


async def test_a_dead_owner_s_session_is_taken_when_its_lease_ends(postgres_url, quick_rounds):
    store, desk, tries = harness.PostgresStore(postgres_url), Desk(idempotent=True), []
    async with harness.Host(postgres_url, desk, detach_timeout=0) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
    execute(postgres_url, "UPDATE harness.sessions SET token = 1, expires = now() + interval '1 hour'")

    desk.gate.set()
    acquire = store.acquire
    store.acquire = lambda *arguments, **options: tries.append(1) or acquire(*arguments, **options)
    async with harness.Host(store, desk):
        await until(lambda: len(tries) > 1)
        assert not desk.ended
        execute(postgres_url, "UPDATE harness.sessions SET expires = now()")
        await until_closed(store, "done", "s")
    assert desk.ended == ["s"]
