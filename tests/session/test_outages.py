"""Only a stop destroys work."""

import pytest
import trio

import harness
from harness.operations.local import SessionOperations
from harness.protocols import Failure, Outcome, ToolSpec, Work
from harness.testing import ScriptedModel, audit, call
from tests.host.kit import until_closed
from tests.session.rig import work

OVERLOADED = Failure("retryable", "HTTP 529")


def down(start, end, script, failure=OVERLOADED):
    """A model that fails between two times, and otherwise follows `script`."""
    steps = iter(script)
    return ScriptedModel(
        lambda request: failure if start <= trio.current_time() < end else next(steps, "Done.")
    )


class Command:
    """Like a real one, it runs on without the harness. Its machine is out of reach until `back`."""

    type, version, recovery = "command", 1, "reattach"
    spec = ToolSpec("command", "", {"type": "object"})

    def __init__(self, back=0):
        self.executor, self.back, self.ends, self.killed = self, back, {}, []

    def translate(self, arguments):
        return Work(arguments, timeout=10**6)

    async def run(self, job):
        ends = self.ends.setdefault(job.operation.key, trio.current_time() + job.state["seconds"])
        if trio.current_time() < self.back:
            await trio.sleep(60)
            raise harness.ServiceUnavailable("the worker is away")
        with trio.move_on_at(ends):
            await job.canceled.wait()
        if trio.current_time() < ends:
            self.killed.append(job.operation.id)
            return Outcome("canceled")
        return Outcome.of("completed", "built")


async def slow(seconds: float) -> str:
    await trio.sleep(seconds)
    return f"slept {seconds:g}"


def told(model):
    return "\n".join(item.text for item in model.requests[-1].items)


@pytest.fixture
def store():
    return harness.MemoryStore()


async def test_an_outage_of_minutes_is_waited_out(store, caplog, autojump_clock):
    model = down(1, 200, [[call("slow", seconds=2), call("slow", seconds=30)]])
    assert (await harness.Agent(model, tools=[slow], store=store).run("Go.")).status == "done"
    assert "slept 30" in told(model)
    assert "HTTP 529; trying again in" in caplog.text


async def test_a_server_that_has_never_answered_fails_in_seconds(store, autojump_clock):
    model = down(0, 1e9, [], Failure("retryable", "no connection", unreachable=True))
    with pytest.raises(harness.ModelError) as caught:
        await harness.Agent(model, store=store).run("Go.")
    assert (caught.value.transient, trio.current_time() < 16) == (True, True)


@pytest.mark.parametrize("kind", ["retryable", "final"])
async def test_giving_up_lets_functions_finish_and_commands_run_on(store, kind, autojump_clock):
    command = Command()
    calls = [call("slow", seconds=2), call("slow", seconds=900), call("command", seconds=5000)]
    model = down(1, 4000, [calls], Failure(kind, "down"))
    agent = harness.Agent(model, tools=[slow, command], store=store)
    with pytest.raises(harness.ModelError):
        await agent.run("Go.", session="s")
    await trio.sleep(5000)
    result = await agent.run(session="s")
    assert (result.status, result.unknown, result.cut, command.killed) == ("done", (), (), [])
    assert "slept 900" in told(model) and "built" in told(model)
    assert not (await audit(store, "s")).breaches


@pytest.mark.parametrize("kind", ["retryable", "final"])
async def test_a_failed_heartbeat_fails_nothing(store, kind, autojump_clock):
    model = down(1, 2900, [call("command", seconds=3000)], Failure(kind, "down"))
    assert (await harness.Agent(model, tools=[Command()], store=store).run("Go.")).status == "done"
    assert "built" in told(model)


async def test_a_model_that_raises_gives_the_caller_its_error_after_the_functions_finish(
    store, autojump_clock
):
    def script(request):
        return [call("slow", seconds=1), call("slow", seconds=50)] if len(request.items) == 1 else {}["oops"]

    with pytest.raises(KeyError, match="oops"):
        await harness.Agent(ScriptedModel(script), tools=[slow], store=store).run("Go.", session="s")
    assert "slept 50" in [event.text async for event in harness.read_events(store, "s")]


async def test_a_wake_policy_that_raises_does_the_same(rig, autojump_clock):
    class Broken:
        def wake_at(self, pending, settings):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await rig.agent([work(1), work(50)], wake_policy=Broken()).run("Go.")
    assert rig.finished == ["after 1", "after 50"]


async def test_a_host_resumes_a_parked_session_hours_later(store, autojump_clock):
    model = down(1, 20_000, [call("command", seconds=100)])
    agent = harness.Agent(model, tools=[Command()])
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Go.")
        with pytest.raises(harness.ModelError):
            await host.wait("s")
        await trio.sleep(21_000)
        assert (await host.wait("s")).status == "done"
    assert "built" in told(model)


async def test_a_host_does_not_pay_for_failing_requests_forever(store, autojump_clock):
    model = down(0, 1e9, [], Failure("retryable", "the stream broke", billable=True))
    async with harness.Host(store, lambda id: harness.Agent(model)) as host:
        await host.send("s", "Go.")
        await trio.sleep(10_000)
        with pytest.raises(harness.ModelError, match="may have been billed"):
            await host.wait("s")
    assert len(model.requests) == 24


async def test_a_host_leaves_a_parked_session_that_was_stopped(store, autojump_clock):
    model = down(0, 1000, [])
    async with harness.Host(store, lambda id: harness.Agent(model)) as host:
        await host.send("s", "Go.")
        with pytest.raises(harness.ModelError):
            await host.wait("s")
        await host.stop("s")
        await trio.sleep(5000)
        assert (await host.wait("s")).status == "stopped"


async def test_an_unreachable_operation_parks_and_its_result_is_collected(store, autojump_clock):
    model, command = ScriptedModel([call("command", seconds=10), "Done."]), Command(back=2000)
    agent = harness.Agent(model, tools=[command], store=store)
    with pytest.raises(harness.ServiceUnavailable, match="the worker is away"):
        await agent.run("Go.", session="s")
    async with harness.Host(store, lambda id: agent):
        await trio.sleep(3000)
        await until_closed(store, "done", "s")
    assert (model.requests[-1].items[-1].text, command.killed) == ("built", [])


class Server:
    """A source of tools that cannot be reached until `back`."""

    def __init__(self, back):
        self.back = back

    def connect(self):
        return self

    async def __aenter__(self):
        if trio.current_time() < self.back:
            raise harness.ServiceUnavailable("nothing listens there")
        return [harness.tool(slow)]

    async def __aexit__(self, *error):
        pass


@pytest.mark.parametrize("back", [3, 500])
async def test_a_host_keeps_the_input_while_a_server_is_down(store, back, autojump_clock):
    model = ScriptedModel([call("slow", seconds=1), "Done."])
    agent = harness.Agent(model, tools=[Server(back)])
    async with harness.Host(store, lambda id: agent) as host:
        assert await host.send("s", "Go.")
        await trio.sleep(1000)
        await until_closed(store, "done", "s")
    assert model.requests[-1].items[-1].text == "slept 1"


async def test_stopping_needs_no_server(store, caplog, autojump_clock):
    server, command = Server(0), Command()
    agent = harness.Agent(ScriptedModel([call("command", seconds=900)]), tools=[server, command])
    async with harness.Host(store, lambda id: agent, resume=False) as host:
        await host.send("s", "Go.")
        await trio.sleep(1)
        await host.detach("s")
        server.back = 1e9
        await host.stop("s")
    assert (command.killed, "nothing listens" in caplog.text) == (["c1"], False)


async def test_agent_for_is_tried_again_with_a_back_off(store, autojump_clock):
    agent, tries = (
        harness.Agent(ScriptedModel([call("command", seconds=9), "Done."]), tools=[Command()], store=store),
        [],
    )
    async with agent.open("s") as session:
        await session.send("Go.")
        await trio.sleep(1)
        await session.detach()

    def agent_for(session_id):
        tries.append(session_id)
        return agent if trio.current_time() > 3000 else {}[session_id]

    async with harness.Host(store, agent_for):
        await trio.sleep(3400)
        await until_closed(store, "done", "s")
    assert len(tries) < 25


def failing_appends(store, monkeypatch, fails):
    append = store.append

    async def flaky(owner, commit):
        if fails(owner, commit):
            raise harness.StorageError("the disk is full")
        await append(owner, commit)

    monkeypatch.setattr(store, "append", flaky)


async def test_a_result_waits_for_a_full_disk_to_empty(rig, monkeypatch, autojump_clock):
    failing_appends(rig.store, monkeypatch, lambda *_: 1 < trio.current_time() < 100)
    result = await rig.agent([work(5), work(50)]).run("Go.", session="s")
    assert (result.status, result.unknown, len(rig.started)) == ("done", (), 2)
    assert "after 50" in "".join(rig.seen())
    assert not await rig.breaches()


@pytest.mark.parametrize(("max_turns", "most"), [(3, 4), (None, 20)])
async def test_replies_that_can_never_be_stored_are_not_paid_for_forever(
    store, monkeypatch, max_turns, most, autojump_clock
):
    failing_appends(
        store, monkeypatch, lambda _, commit: any(r.tag == "model_response" for r in commit.records)
    )
    model = ScriptedModel(lambda request: "Hello.")
    agent = harness.Agent(model, settings=harness.Settings(max_turns=max_turns))
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Go.")
        await trio.sleep(20_000)
    assert len(model.requests) == most


async def test_state_that_cannot_be_logged_refuses_only_its_call(store, autojump_clock):
    class Careless(Command):
        def translate(self, arguments):
            return Work({"when": object()})

    model = ScriptedModel([call("command"), "Sorry."])
    await harness.Agent(model, tools=[Careless()], store=store).run("Go.")
    assert "Work.state is not a JSON object" in told(model)


def delegating(child_model, store, command, **options):
    helper = harness.Agent(child_model, tools=[command]).as_tool("helper", "Helps.", **options)
    model = ScriptedModel(
        lambda request: call("helper", task="Build.") if len(request.items) == 1 else "Done."
    )
    return harness.Agent(model, tools=[helper], store=store, settings=harness.Settings(heartbeat=0)), model


def builder(request):
    return call("command", seconds=10) if len(request.items) == 1 else f"It says {request.items[-1].text}."


async def test_time_without_a_harness_does_not_time_a_subagent_out(store, autojump_clock):
    agent, model = delegating(ScriptedModel(builder), store, Command(), timeout=60)
    async with agent.open("s") as session:
        await session.send("Go.")
        await trio.sleep(1)
        await session.detach()
    await trio.sleep(600)
    await agent.run(session="s")
    assert model.requests[-1].items[-1].text == "It says built."


async def test_a_subagent_is_resumed_after_a_failed_write(store, monkeypatch, autojump_clock):
    once = iter([True])
    failing_appends(store, monkeypatch, lambda owner, _: owner.session_id != "s" and next(once, False))
    agent, model = delegating(ScriptedModel(builder), store, Command())
    await agent.run("Go.", session="s")
    assert model.requests[-1].items[-1].text == "It says built."


async def test_the_outage_of_a_subagent_s_provider_parks_its_parent(store, autojump_clock):
    agent, model = delegating(down(1, 2000, [call("command", seconds=10), "Built."]), store, Command())
    async with harness.Host(store, lambda id: agent) as host:
        await host.send("s", "Go.")
        await trio.sleep(3000)
        await until_closed(store, "done", "s")
    assert model.requests[-1].items[-1].text == "Built."


async def test_a_safe_call_that_its_caller_s_cancellation_cut_runs_again(rig, autojump_clock):
    agent = rig.agent([work(30, "looked up", tool="safe"), work(30, "paid")])
    with trio.move_on_after(1):
        await agent.run("Go.", session="s", input_id="m")
    result = await agent.run("Go.", session="s", input_id="m")
    assert (rig.finished, [each.id for each in result.cut]) == (["looked up"], ["c2"])
    assert "looked up" in "".join(rig.seen())
    assert not await rig.breaches()


async def test_it_does_not_if_the_user_moves_on(rig, autojump_clock):
    agent = rig.agent(work(30, tool="safe"))
    with trio.move_on_after(1):
        await agent.run("Go.", session="s")
    await agent.run("Never mind.", session="s")
    assert (len(rig.started), rig.finished, len(rig.model.requests)) == (1, [], 2)
    assert not await rig.breaches()


async def test_a_function_whose_manager_is_away_is_listed_as_unknown(rig, monkeypatch, autojump_clock):
    async def run(self, operation):
        raise harness.ServiceUnavailable("the queue is away")

    monkeypatch.setattr(SessionOperations, "run", run)
    result = await rig.agent(work(30)).run("Go.")
    assert (result.status, [each.tool for each in result.unknown]) == ("done", ["work"])
    assert "Outcome unknown: the queue is away" in "".join(rig.seen())


async def test_a_result_lists_the_calls_that_a_crash_left_unknown(rig, autojump_clock):
    async with rig.agent(work(30)).open("s") as session:
        await session.send("Go.")
        await trio.sleep(1)
        after = await rig.crash()
    assert [each.tool for each in (await after.agent().run(session="s")).unknown] == ["work"]
