"""Nothing that one tool raises or does ends another session or the host."""

import asyncio
import os
import signal
import sys
import threading

import pytest
import trio
from attrs import frozen

import harness
from harness import aio
from harness.protocols import Image, Outcome, Text, ToolSpec, Work
from harness.testing import ScriptedModel, audit, call
from harness.util import calling


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class UnprintableToolError(harness.ToolError):
    __str__ = Unprintable.__str__


def stray_cancelled():
    caught = []

    async def main():
        with trio.move_on_after(0):
            try:
                await trio.sleep_forever()
            except trio.Cancelled as error:
                caught.append(error)

    (thread := threading.Thread(target=trio.run, args=(main,))).start()
    thread.join()
    return caught[0]


ERRORS = {
    "CancelledError": asyncio.CancelledError,
    "KeyboardInterrupt": KeyboardInterrupt,
    "GeneratorExit": GeneratorExit,
    "Exit": SystemExit,
    "Stop": StopIteration,
    "Group": lambda: BaseExceptionGroup("two", [KeyboardInterrupt(), stray_cancelled(), SystemExit()]),
    "Cancelled": stray_cancelled,
    "Unprintable": Unprintable,
    "UnprintableToolError": UnprintableToolError,
}


@frozen
class Custom:
    act: object = lambda: Outcome("completed")
    plan: object = lambda: Work({})
    recovery: str = "report"
    spec = ToolSpec("bad", "", {"type": "object", "properties": {}})
    type, version = "bad", 1
    executor = property(lambda self: self)

    def translate(self, arguments):
        return self.plan()

    async def run(self, job):
        return self.act()


def tools_that_raise(make):
    def fail(*_):
        raise make()

    def sync():
        fail()

    async def asynchronous():
        fail()

    return [
        harness.tool(sync, name="bad", idempotent=True),
        harness.tool(asynchronous, name="bad"),
        harness.tool(lambda: "ran", name="bad", needs_approval=fail),
        Custom(act=fail),
        Custom(act=fail, recovery="reattach"),
        Custom(plan=fail),
    ]


def agent_with(tool, store=None):
    """Its answer is what the model was told about the call."""
    return harness.Agent(
        ScriptedModel(lambda request: request.items[-1].text if len(request.items) > 1 else call("bad")),
        tools=[tool],
        store=store or harness.MemoryStore(),
    )


async def answers_under(host_class, tools):
    async with host_class(harness.MemoryStore(), lambda name: agent_with(tools[int(name)])) as host:
        for number in range(len(tools)):
            await host.send(str(number), "Go.")
        return [(await host.wait(str(number))).text for number in range(len(tools))]


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
@pytest.mark.parametrize("name", ERRORS)
def test_whatever_a_tool_raises_is_a_failed_call(loop, name):
    tools = tools_that_raise(ERRORS[name])
    if loop == "trio":
        told = trio.run(answers_under, harness.Host, tools)
    else:
        told = asyncio.run(answers_under(aio.Host, tools))
    assert [text for text in told if name.lower() not in text.lower()] == []


@pytest.mark.parametrize(
    "tool",
    [
        Custom(act=lambda: Outcome("completed", "text")),
        Custom(act=lambda: Outcome("completed", ("text",))),
        Custom(act=lambda: Outcome("completed", None)),
        Custom(act=lambda: Outcome("completed", (Text(b"bytes"),))),
        Custom(act=lambda: Outcome("completed", (call("bad"),))),
        Custom(act=lambda: Outcome("awaiting")),
        Custom(act=lambda: Outcome("completed", (Image("0" * 64, "image/png", 1, 1),))),
        Custom(act=lambda: Outcome("completed", (Image("", "image/png", 1, 1, "text"),))),
        Custom(act=lambda: Outcome("completed", (Image("", object(), 1, 1, b"x"),))),
        Custom(plan=lambda: None),
        Custom(plan=lambda: Work({}, timeout="30")),
        Custom(plan=lambda: Work({}, timeout=float("nan"))),
        Custom(plan=lambda: Work({}, lane=object())),
    ],
)
async def test_work_or_an_outcome_that_cannot_be_logged_is_a_failed_call(tool, autojump_clock):
    agent = agent_with(tool, store := harness.MemoryStore())
    result = await agent.run("Go.", session="s")
    assert (result.status, "Error: " in result.text) == ("done", True)
    assert not (await audit(store, "s")).breaches


async def test_a_function_that_leaves_a_cancel_scope_open_cancels_nothing_else(autojump_clock):
    async def bad():
        trio.move_on_after(0).__enter__()
        return "left open"

    assert (await agent_with(bad).run("Go.")).text == "left open"


async def test_a_trio_function_that_shields_itself_is_abandoned(autojump_clock):
    async def bad():
        with trio.CancelScope(shield=True):
            await trio.sleep(1000)

    result = await agent_with(harness.tool(bad, timeout=5)).run("Go.")
    assert trio.current_time() < 10
    assert "Timed out after 5 s.\nOutcome unknown: it went on" in result.text
    assert [each.tool for each in result.unknown] == ["bad"]


def test_an_asyncio_function_that_swallows_its_cancellation_is_abandoned(monkeypatch):
    monkeypatch.setattr(calling, "CANCEL_GRACE", 0.05)

    async def main():
        async def bad():
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                await asyncio.Event().wait()

        return await aio.run(agent_with(harness.tool(bad, timeout=0.2)), "Go.")

    assert [each.tool for each in asyncio.run(main()).unknown] == ["bad"]


async def test_an_abandoned_thread_is_listed_as_unknown():
    release = threading.Event()
    result = await agent_with(harness.tool(lambda: release.wait(), name="bad", timeout=0.2)).run("Go.")
    release.set()
    assert [each.tool for each in result.unknown] == ["bad"]


@pytest.mark.parametrize("in_child", [False, True])
def test_a_real_ctrl_c_in_a_function_stops_the_caller_and_the_call_runs_again(in_child):
    runs = []

    async def interrupted():
        os.kill(os.getpid(), signal.SIGINT)
        await trio.sleep_forever()

    async def bad():
        runs.append(1)
        if len(runs) == 1:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(interrupted) if in_child else await interrupted()
        return "second time"

    agent = agent_with(harness.tool(bad, idempotent=True), store := harness.MemoryStore())
    with pytest.raises(KeyboardInterrupt):
        trio.run(lambda: agent.run("Go.", session="s"))
    assert [info.closed for info in trio.run(store.sessions)] == ["stopped"]
    assert agent.run_sync(session="s").text == "second time"


async def test_a_callback_that_exits_fails_only_its_own_session(autojump_clock):
    async with harness.Host(
        harness.MemoryStore(), lambda name: sys.exit() if name == "bad" else agent_with(Custom())
    ) as host:
        with pytest.raises(RuntimeError, match="SystemExit"):
            await host.send("bad", "Go.")
        await host.send("good", "Go.")
        assert (await host.wait("good")).status == "done"


def test_a_host_that_dies_tells_the_log_and_every_caller_at_once(monkeypatch, caplog):
    monkeypatch.setattr("harness.host.recovery.PAUSE", 0.01)
    store, heard = harness.MemoryStore(), []

    async def broken(*args):
        raise ZeroDivisionError("in the store")

    async def bad():
        monkeypatch.setattr("harness.host.recovery.unfinished", broken)
        await asyncio.Event().wait()

    async def main():
        async with aio.Host(store, lambda name: agent_with(bad), detach_timeout=0) as host:

            async def read():
                return [event async for event in host.events("s")]

            reader = asyncio.create_task(read())
            await host.send("s", "Go.")
            heard.extend(await asyncio.gather(host.wait("s"), reader, return_exceptions=True))
            heard.extend(await asyncio.gather(host.send("t", "Go."), return_exceptions=True))
            heard.extend(record.getMessage() for record in caplog.records if record.levelname == "CRITICAL")

    with pytest.raises(ZeroDivisionError):
        asyncio.run(main())
    assert list(map(str, heard)) == ["this host has died of ZeroDivisionError: in the store"] * 4
