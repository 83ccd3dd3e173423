"""Sending, waiting and steering, on the mock clock."""

import random
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
import trio

import harness
from harness.testing import ScriptedModel
from tests.host.kit import Desk, assert_sound, logged, messages, standings, until, until_closed


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def host(store, desk):
    async with harness.Host(store, desk, detach_timeout=0) as host:
        yield host


async def test_a_message_is_logged_when_send_returns_and_the_session_closes_unasked(
    host, store, desk, autojump_clock
):
    assert await host.send("s", "use work")
    assert await messages(store, "s") == ["use work"]
    desk.gate.set()
    await until_closed(store, "done", "s")


async def test_a_cancelled_caller_stops_nothing(host, store, desk, autojump_clock):
    await host.send("s", "use work")
    with trio.move_on_after(60) as scope:
        await host.wait("s")
    assert scope.cancelled_caught
    desk.gate.set()
    assert (await host.wait("s")).text == "saw worked"


@pytest.mark.parametrize("steps", range(0, 40, 3))
async def test_a_send_that_is_cancelled_at_any_step_can_be_repeated(host, store, steps, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: host.send("s", "hello", input_id="m"))
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    await host.send("s", "hello", input_id="m")
    result = await host.wait("s")
    assert (result.text, result.turns, await messages(store, "s")) == ("saw hello", 1, ["hello"])


async def test_a_message_that_meets_a_closing_session_is_answered(host, store, autojump_clock):
    for steps in range(60):
        await host.send("s", f"m{steps}")
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
    assert (await host.wait("s")).text == "saw m59"
    assert len(await messages(store, "s")) == 60
    assert sum(event.type == "closed" for event in await logged(store, "s")) > 1
    await assert_sound(store)


async def test_wait_gives_the_answer_to_the_message_that_it_names(host, autojump_clock):
    for text in ("first", "second"):
        await host.send("s", text, input_id=text)
        await host.wait("s")
    assert (await host.wait("s", input_id="first")).text == "saw first"
    assert (await host.wait("s", input_id="second")).text == "saw second"
    with pytest.raises(harness.InputError, match="no input 'third'"):
        await host.wait("s", input_id="third")


async def test_a_typed_answer_is_also_read_from_a_closed_session(store, autojump_clock):
    @dataclass
    class Score:
        points: int

    agent = harness.Agent(ScriptedModel(["seven", '{"points": 7}']), output=Score)
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Score it.")
        assert [(await host.wait("s")).output for _ in range(2)] == [Score(7)] * 2


async def test_a_denial_tells_the_model_why(host, desk, autojump_clock):
    await host.send("s", "use pay")
    (pending,) = (await host.wait("s")).approvals
    await host.deny("s", pending.id, "Too dear.")
    assert "Too dear." in (await host.wait("s")).text
    with pytest.raises(harness.InputError, match="waits for approval"):
        await host.approve("s", pending.id)
    assert not desk.paid


async def test_one_call_is_cancelled(host, store, desk, autojump_clock):
    await host.send("s", "use work")
    await until(lambda: desk.started)
    call = next(event.call for event in await logged(store, "s") if event.call)
    await host.cancel("s", call, "changed my mind")
    assert "changed my mind" in (await host.wait("s")).text


@pytest.mark.parametrize("message", ["use work", "use pay"])
async def test_only_something_new_lifts_a_stop(host, store, message, autojump_clock):
    await host.send("s", message, input_id="m")
    await trio.sleep(1)
    await host.stop("s")
    before = await logged(store, "s")
    assert not await host.send("s", message, input_id="m")
    await host.stop("s")
    with pytest.raises(harness.InputError):
        await host.cancel("s", "no-such-call")
    with pytest.raises(harness.InputError, match="tokens"):
        await host.send("s", "word " * 200_000)
    await trio.sleep(60)
    assert (await host.wait("s")).status == "stopped"
    assert await logged(store, "s") == before
    await host.send("s", "go on")
    assert (await host.wait("s")).text == "saw go on"


async def test_a_message_right_behind_a_stop_is_answered(host, desk, autojump_clock):
    await host.send("s", "use work")
    await until(lambda: desk.started)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(host.stop, "s")
        for _ in range(3):
            await trio.lowlevel.checkpoint()
        await host.send("s", "next")
    assert (await host.wait("s")).text == "saw next"


async def test_a_failed_model_is_asked_again_only_on_resume(host, desk, caplog, autojump_clock):
    await host.send("s", "fail")
    for _ in range(2):
        with pytest.raises(harness.ModelError, match="out of credit"):
            await host.wait("s")
        await trio.sleep(60)
    assert len(desk.model.requests) == 1
    assert "the model of session s failed" in caplog.text
    desk.agent = harness.Agent(ScriptedModel(["paid up"]))
    await host.resume("s")
    assert (await host.wait("s")).text == "paid up"


async def test_sessions_past_max_open_wait_their_turn(store, desk, autojump_clock):
    async with harness.Host(store, desk, max_open=2) as host, trio.open_nursery() as nursery:
        for name in "abcde":
            nursery.start_soon(host.send, name, "use work")
        await trio.sleep(60)
        assert len(desk.started) == 2
        desk.gate.set()
        await until_closed(store, "done", *"abcde")


async def test_a_session_gets_its_deps_and_no_context_of_the_request(store, autojump_clock):
    request = ContextVar("request", default="none")

    async def deps_for(session_id):
        return session_id.upper(), request.get()

    desk = Desk()
    async with harness.Host(store, desk, deps_for=deps_for, detach_timeout=0) as host:
        request.set("r1")
        await host.send("s", "use work")
        await until(lambda: desk.started)
    assert desk.started[0].deps == ("S", "none")


async def test_a_fault_in_agent_for_reaches_the_sender_and_no_other_session(store, desk, autojump_clock):
    async with harness.Host(store, lambda id: {"good": desk.agent, "odd": "a model"}[id]) as host:
        with pytest.raises(KeyError):
            await host.send("bad", "hello")
        with pytest.raises(harness.ConfigError, match="agent_for must return"):
            await host.send("odd", "hello")
        await host.send("good", "hello")
        await host.wait("good")
    assert await standings(store) == {"good": "done"}


async def test_bad_input_creates_no_session(host, store, autojump_clock):
    for error, attempt in [
        (harness.ConfigError, lambda: host.send("../s", "hello")),
        (harness.InputError, lambda: host.send("s", " ")),
        (harness.InputError, lambda: host.send("s", None)),
        (harness.InputError, lambda: host.send("s", "hello", input_id="")),
        (harness.SessionNotFound, lambda: host.wait("s")),
        (harness.SessionNotFound, lambda: host.approve("s", "call")),
        (harness.SessionNotFound, lambda: host.stop("s")),
        (harness.SessionNotFound, lambda: host.resume("s")),
    ]:
        with pytest.raises(error):
            await attempt()
    assert not await standings(store)


async def test_a_message_that_is_too_long_costs_a_working_session_nothing(host, desk, autojump_clock):
    await host.send("s", "use work")
    with pytest.raises(harness.InputError, match="tokens"):
        await host.send("s", "word " * 200_000)
    desk.gate.set()
    assert (await host.wait("s")).text == "saw worked"


async def test_a_message_is_measured_by_today_s_agent_before_its_session_opens(store, autojump_clock):
    def agent_for(session_id):
        settings = harness.Settings(context_window=8000)
        return harness.Agent(ScriptedModel(lambda request: "ok"), instructions=rules, settings=settings)

    rules, message = "rule " * 3000, "word " * 3000
    async with harness.Host(store, agent_for) as host:
        with pytest.raises(harness.InputError, match="window of 8,000"):
            await host.send("s", message)
        assert not await store.sessions()
        await host.send("s", "short")
        await host.wait("s")
        rules = ""
        assert await host.send("s", message)


@pytest.mark.parametrize("option", [{"max_open": 0}, {"detach_timeout": -1}, {"deps_for": {}}])
def test_a_bad_option_is_named(option):
    with pytest.raises(harness.ConfigError, match=next(iter(option))):
        harness.Host(harness.MemoryStore(), print, **option)


async def test_a_host_works_only_within_its_block(store, desk, autojump_clock):
    host = harness.Host(store, desk)
    with pytest.raises(harness.ConfigError, match="enter the host first"):
        await host.send("s", "early")
    with pytest.raises(ZeroDivisionError):
        async with host:
            raise ZeroDivisionError
    with pytest.raises(harness.SessionClosed):
        await host.send("s", "late")
    with pytest.raises(harness.ConfigError, match="only once"):
        await host.__aenter__()


@pytest.mark.parametrize("seed", range(10))
async def test_hosts_that_come_and_go_under_load_lose_and_repeat_nothing(store, seed, autojump_clock):
    chance, desk = random.Random(seed), Desk()
    desk.gate.set()
    desk.model._delay = 0.3
    sent = {name: [chance.choice([f"m{n}", "use work"]) for n in range(6)] for name in "abcd"}
    acknowledged = dict.fromkeys(sent, 0)

    async def deliver(host, name):
        for n in range(max(acknowledged[name] - 1, 0), 6):
            await trio.sleep(chance.choice([0, 0.1, 0.3, 1]))
            await host.send(name, sent[name][n], input_id=str(n))
            acknowledged[name] = max(acknowledged[name], n + 1)

    while min(acknowledged.values()) < 6:
        with trio.move_on_after(chance.choice([0.1, 0.3, 0.7, 2])):
            host = harness.Host(store, desk, max_open=3, detach_timeout=chance.choice([0, 1]))
            async with host, trio.open_nursery() as nursery:
                for name in sent:
                    nursery.start_soon(deliver, host, name)
    async with harness.Host(store, desk):
        await until_closed(store, "done", *sent)
    assert {name: await messages(store, name) for name in sent} == sent
    assert len({each.key for each in desk.started}) == len(desk.started) > 0
    await assert_sound(store)
