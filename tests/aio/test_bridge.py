"""The bridge, from real asyncio loops."""

import asyncio
import functools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

import harness
from harness import aio
from harness.testing import ScriptedModel, audit, call
from tests.host.kit import obey


def on_asyncio(test):
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 60))

    return functools.update_wrapper(run, test)


@pytest.fixture
def store():
    return harness.MemoryStore()


def agent_with(store, *tools):
    return harness.Agent(ScriptedModel(obey), tools=tools, store=store)


async def last_record(store, session):
    return [event async for event in aio.read_events(store, session)][-1].record


class Slow:
    """A tool that waits for `gate`, and awaits while it cleans up."""

    def __init__(self):
        self.started, self.gate, self.cleaned = asyncio.Event(), asyncio.Event(), False

    async def work(self) -> str:
        self.task = asyncio.current_task()
        self.started.set()
        try:
            await self.gate.wait()
        finally:
            await asyncio.sleep(0.02)
            self.cleaned = True
        return "worked"


@on_asyncio
async def test_an_async_tool_runs_on_the_caller_s_loop_with_its_context_and_deps(store):
    user, loop = ContextVar("user"), asyncio.get_running_loop()

    async def where(context: harness.ToolContext) -> list:
        await asyncio.sleep(0)
        return [asyncio.get_running_loop() is loop, user.get(), context.deps]

    user.set("ada")
    assert (await aio.run(agent_with(store, where), "use where", deps=7)).text == 'saw [true,"ada",7]'


def test_each_of_several_loops_runs_its_own_tools(store):
    both = threading.Barrier(2, timeout=60)

    async def where(context: harness.ToolContext) -> bool:
        await asyncio.to_thread(both.wait)
        return asyncio.get_running_loop() is context.deps

    async def main():
        return (await aio.run(agent, "use where", deps=asyncio.get_running_loop())).text

    agent = agent_with(store, where)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(asyncio.run, [main(), main()])) == ["saw true"] * 2


@on_asyncio
async def test_a_sync_tool_does_not_block_the_loop(store):
    loop = asyncio.get_running_loop()

    def block() -> str:
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "free"), loop).result(60)

    assert (await aio.run(agent_with(store, block), "use block")).text == "saw free"


@on_asyncio
async def test_a_subagent_s_tools_and_an_agent_within_a_tool_run_on_the_loop_too(store):
    async def inner() -> str:
        return await asyncio.sleep(0, "deep")

    async def nested() -> str:
        return (await aio.run(agent_with(store, inner), "use inner")).text

    model = ScriptedModel([call("helper", task="use nested"), "done"])
    helper = agent_with(store, nested).as_tool("helper", "Helps.")
    await aio.run(harness.Agent(model, tools=[helper], store=store), "Go.")
    assert model.requests[-1].items[-1].text == "saw saw deep"


@pytest.mark.parametrize("error", [ValueError("no such city"), SystemExit("no such city")])
@on_asyncio
async def test_a_tool_s_exception_goes_to_the_model(store, error):
    async def broken() -> None:
        raise error

    assert "no such city" in (await aio.run(agent_with(store, broken), "use broken")).text


@on_asyncio
async def test_our_errors_come_out_plain(store):
    with pytest.raises(harness.ModelError, match="out of credit"):
        await aio.run(agent_with(store), "fail")
    with pytest.raises(harness.SessionNotFound):
        async with aio.open(agent_with(store), "absent", create=False):
            pass


@pytest.mark.parametrize("times", [1, 3])
@on_asyncio
async def test_cancelling_the_caller_cancels_the_tool_and_waits_for_the_stop(store, times):
    slow = Slow()
    running = asyncio.create_task(aio.run(agent_with(store, slow.work), "use work", session="s"))
    await slow.started.wait()
    for _ in range(times):
        running.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await running
    assert slow.cleaned
    assert (await last_record(store, "s")).reason == "stopped"


@on_asyncio
async def test_a_cancellation_at_any_moment_leaves_the_session_free_and_sound(tmp_path):
    agent = agent_with(store := harness.FileStore(tmp_path))

    async def talk(n):
        async with aio.open(agent, "s") as session:
            await session.send(f"m{n}")

    for n in range(20):
        talking = asyncio.create_task(talk(n))
        await asyncio.sleep(n / 2000)
        talking.cancel()
        await asyncio.wait([talking])
        assert talking.cancelled() or not talking.exception()
    assert (await aio.run(agent, "last", session="s")).text == "saw last"
    assert not (await aio.call(audit, store, "s")).breaches


@on_asyncio
async def test_cancelling_a_call_cancels_its_task(store):
    slow = Slow()
    async with aio.open(agent_with(store, slow.work)) as session:
        await session.send("use work")
        await slow.started.wait()
        await session.cancel(session.snapshot.running[0].id, "not needed")
        assert "not needed" in (await session.wait()).text
        assert slow.cleaned and slow.task.cancelled()


@on_asyncio
async def test_a_tool_s_timeout_cancels_its_task(store):
    slow = Slow()
    await aio.run(agent_with(store, harness.tool(slow.work, timeout=0.3)), "use work")
    assert slow.task.cancelled()


@on_asyncio
async def test_a_tool_whose_task_someone_else_cancels_has_an_unknown_outcome(store):
    slow = Slow()
    running = asyncio.create_task(aio.run(agent_with(store, slow.work), "use work"))
    await slow.started.wait()
    slow.task.cancel()
    assert "outcome unknown" in (await running).text


@on_asyncio
async def test_an_exception_in_the_block_stops_the_session_and_comes_out_as_it_is(store):
    slow = Slow()
    with pytest.raises(ZeroDivisionError):
        async with aio.open(agent_with(store, slow.work), "s") as session:
            await session.send("use work")
            await slow.started.wait()
            raise ZeroDivisionError
    assert slow.cleaned
    assert (await last_record(store, "s")).reason == "stopped"


@on_asyncio
async def test_timeouts_on_waiting_and_reading_stop_and_lose_nothing(store):
    slow, seen = Slow(), []
    agent = agent_with(store, slow.work)
    async with aio.connect(agent), aio.open(agent, "s") as session:
        await session.send("use work")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.wait(), 0.02)
        streams = [session.events(), aio.read_events(store, "s", follow=True)]
        for stream in streams:
            seen.append([])
            while len(seen[-1]) < session.snapshot.seq:
                step = asyncio.ensure_future(anext(stream))
                await asyncio.sleep(0)
                step.cancel()
                await asyncio.wait([step])
                seen[-1].append(await anext(stream) if step.cancelled() else step.result())
            await slow.started.wait()
            with pytest.raises(TimeoutError):
                while True:
                    seen[-1].append(await asyncio.wait_for(anext(stream), 0.02))
        slow.gate.set()
        assert (await session.wait()).text == "saw worked"
    whole = [event async for event in aio.read_events(store, "s")]
    for stream, events in zip(streams, seen, strict=True):
        while events[-1] != whole[-1]:
            events.append(await anext(stream))
        await stream.aclose()
        assert [event for event in events if event.seq] == whole


@on_asyncio
async def test_a_host_whose_task_is_cancelled_detaches_and_the_next_goes_on(store):
    slow = Slow()

    async def agent_for(session_id):
        return await asyncio.sleep(0, agent_with(store, harness.tool(slow.work, idempotent=True)))

    async def serve():
        async with aio.Host(store, agent_for, detach_timeout=0) as host:
            await host.send("s", "use work")
            await host.wait("s")

    serving = asyncio.create_task(serve())
    await slow.started.wait()
    serving.cancel()
    await asyncio.wait([serving])
    assert (await last_record(store, "s")).reason == "detached"
    slow.gate.set()
    async with aio.Host(store, agent_for) as host:
        assert (await host.wait("s")).text == "saw worked"


@pytest.mark.parametrize("name", ["Host", "Session"])
def test_the_bridge_has_every_public_method(name):
    def public(module):
        return {each for each in dir(getattr(module, name)) if not each.startswith("_")}

    assert public(aio) == public(harness)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda store: agent_with(store).run("hello"),
        lambda store: agent_with(store).open().__aenter__(),
        lambda store: agent_with(store).__aenter__(),
        lambda store: harness.Host(store, print).__aenter__(),
        lambda store: harness.Host(store, print).send("s", "hello"),
        lambda store: harness.fork(store, "s", turn=1),
        lambda store: anext(harness.read_events(store, "s")),
    ],
)
@on_asyncio
async def test_awaiting_the_trio_api_raises_one_line_that_names_the_bridge(attempt, store):
    with pytest.raises(harness.ConfigError, match=r"\A[^\n]*harness\.aio[^\n]*\Z"):
        await attempt(store)


async def test_the_bridge_refuses_trio(store):
    with pytest.raises(harness.ConfigError, match="under Trio"):
        await aio.run(agent_with(store), "hello")


PROGRAM = """
import asyncio, os, signal
import harness.aio
from harness.testing import ScriptedModel, call

async def work() -> None:
    os.kill(os.getpid(), signal.SIGINT)
    await asyncio.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
agent = harness.Agent(ScriptedModel([call("work")]), tools=[work], store="sessions")
try:
    asyncio.run(harness.aio.run(agent, "Go.", session="s"))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_stops_the_session_and_the_program_exits_quietly(tmp_path):
    command = [sys.executable, "-X", "dev", "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr, done.returncode) == ("interrupted\n", "", 0)
    assert asyncio.run(last_record(harness.FileStore(tmp_path / "sessions"), "s")).reason == "stopped"


def test_a_bare_import_reaches_the_bridge_and_loads_it_only_then():
    code = "import sys, harness; assert 'harness.aio' not in sys.modules; harness.aio.Host"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
