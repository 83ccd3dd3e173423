"""What a host resumes by itself, and what it leaves alone."""

import pytest
import trio

import harness
from harness.logs.locking import append_offline
from harness.records.inputs import Approval
from harness.testing import ScriptedModel, call
from tests.host.kit import Desk, assert_sound, logged, messages, standings, until, until_closed


@pytest.fixture
def desk():
    return Desk(idempotent=True)


async def leave_unfinished(store, desk, *names):
    async with harness.Host(store, desk, resume=False, detach_timeout=0) as host:
        for name in names:
            await host.send(name, "use work")
        await trio.sleep(1)


async def test_leaving_lets_a_running_function_end_and_refuses_those_who_wait(store, desk, autojump_clock):
    async def wait():
        with pytest.raises(harness.SessionClosed):
            await host.wait("s")

    async def open_gate():
        await trio.sleep(20)
        desk.gate.set()

    async with trio.open_nursery() as nursery, harness.Host(store, desk) as host:
        await host.send("s", "use work")
        nursery.start_soon(wait)
        nursery.start_soon(open_gate)
        await trio.sleep(1)
    assert (desk.ended, len(desk.model.requests)) == (["s"], 1)
    async with harness.Host(store, desk) as host:
        assert (await host.wait("s")).text == "saw worked"
    assert len(desk.started) == 1


async def test_a_function_that_outlasts_the_host_is_not_run_again(store, autojump_clock):
    desk = Desk()
    await leave_unfinished(store, desk, "s")
    async with harness.Host(store, desk) as host:
        assert "Outcome unknown" in (await host.wait("s")).text
    assert len(desk.started) == 1


async def test_without_resume_only_a_caller_resumes_a_session(store, desk, autojump_clock):
    await leave_unfinished(store, desk, "asked", "other")
    desk.gate.set()
    async with harness.Host(store, desk, resume=False) as host:
        await host.wait("asked")
        await trio.sleep(600)
    assert await standings(store) == {"asked": "done", "other": "detached"}


async def test_a_detached_session_is_left_for_another_host(store, desk, autojump_clock):
    async with harness.Host(store, desk, detach_timeout=0) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
        await host.detach("s")
        desk.gate.set()
        await trio.sleep(600)
        assert await standings(store) == {"s": "detached"}
        async with harness.Host(store, desk):
            await until_closed(store, "done", "s")


async def test_an_approval_that_the_command_left_is_acted_on(store, desk, autojump_clock):
    async with harness.Host(store, desk) as host:
        await host.send("s", "use pay")
        (pending,) = (await host.wait("s")).approvals
        await append_offline(store, "s", Approval(pending.id, True))
        await until(lambda: desk.paid)


async def test_a_session_that_cannot_be_resumed_is_reported_once_and_hinders_no_other(
    store, desk, caplog, autojump_clock
):
    await leave_unfinished(store, desk, "known", "stranger")
    desk.gate.set()
    async with harness.Host(store, lambda id: {"known": desk.agent}[id]):
        await trio.sleep(600)
    assert await standings(store) == {"known": "done", "stranger": "detached"}
    assert caplog.text.count("session stranger stays unfinished") == 1


async def test_work_goes_on_when_a_failing_store_is_back(store, desk, monkeypatch, caplog, autojump_clock):
    async def fail(*arguments):
        raise harness.StorageError("the disk is full")

    async with harness.Host(store, desk) as host:
        await host.send("s", "use work")
        await until(lambda: desk.started)
        with monkeypatch.context() as patch:
            patch.setattr(store, "append", fail)
            patch.setattr(store, "search", fail)
            with pytest.raises(harness.StorageError, match="disk is full"):
                await host.send("s", "refused")
            await trio.sleep(60)
        desk.gate.set()
        await until_closed(store, "done", "s")
    assert (await messages(store, "s"), desk.ended) == (["use work"], ["s"])
    assert "cannot look for unfinished sessions" in caplog.text


async def test_a_session_that_was_stopped_while_it_waited_for_room_stays_stopped(store, desk, autojump_clock):
    async with harness.Host(store, desk, max_open=1) as host:
        await host.send("first", "use work")
        await leave_unfinished(store, desk, "second")
        await trio.sleep(60)
        async with harness.Host(store, desk, resume=False) as other:
            await other.stop("second")
        desk.gate.set()
        await trio.sleep(60)
    assert await standings(store) == {"first": "done", "second": "stopped"}


async def test_a_subagent_s_session_is_resumed_only_by_its_parent(store, desk, autojump_clock):
    def delegate(request):
        return call("helper", task="use work") if len(request.items) == 1 else request.items[-1].text

    def agent_for(session_id):
        asked.append(session_id)
        return harness.Agent(ScriptedModel(delegate), tools=[helper])

    asked, helper = [], desk.agent.as_tool("helper", "Does work.")
    async with harness.Host(store, agent_for, detach_timeout=0) as host:
        await host.send("parent", "Go.")
        await until(lambda: desk.started)
    (child,) = set(await standings(store)) - {"parent"}
    assert await standings(store) == {"parent": "detached", child: "detached"}

    async with harness.Host(store, agent_for) as host:
        await trio.sleep(60)
        with pytest.raises(harness.ConfigError, match="only session parent runs it"):
            await host.send(child, "hello")
        desk.gate.set()
        assert (await host.wait("parent")).text == "saw worked"
        assert set(asked) == {"parent"}
        await harness.fork(store, child, turn=2, session="fork")
        assert await host.send("fork", "hello")
    assert (desk.ended, (await logged(store, child))[0].record.parent) == ([child], "parent")
    await assert_sound(store)
