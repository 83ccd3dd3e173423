"""Limits and rare paths of the actors, which whole sessions seldom show."""

import math
import signal
import time
from functools import partial
from types import SimpleNamespace

import pytest
import trio
from attrs import evolve

import harness
from harness.actors.inbox import SeenIds
from harness.actors.operation import OperationActor
from harness.actors.outages import Outages
from harness.actors.translation import _checked, _translate
from harness.core.step import SampleOutput
from harness.protocols import Failure, ModelInfo, Reply, Text, Work
from harness.testing import ScriptedModel, call
from tests.session.rig import work

DOWN = Failure("retryable", "it is down")


class SlowStore(harness.MemoryStore):
    async def append(self, owner, commit):
        await trio.sleep(1)
        await super().append(owner, commit)


@pytest.mark.parametrize(("retry_after", "due"), [(None, 30), (10, 30), (90, 90)])
def test_one_sender_probes_an_outage_when_that_is_due(retry_after, due):
    def asks(at, sending=True, model="a"):
        return outages.check(model, 100 + at, sending=sending) is None

    outages = Outages()
    outages.began("b", DOWN, 100)
    outages.began("a", evolve(DOWN, retry_after=retry_after), 100)
    assert [asks(0, model="other"), asks(due - 0.5), asks(due, sending=False)] == [True, False, True]
    assert [asks(due), asks(due), asks(due + 29.5), asks(due + 30)] == [True, False, False, True]
    outages.ended("a", 100)
    assert [asks(0), asks(0, model="b")] == [True, False]


def test_only_the_latest_hundred_outages_are_kept_and_for_ten_minutes():
    outages = Outages()
    for model in range(101):
        outages.began(model, DOWN, 0)
    outages.ended("another", 629.5)
    assert [model for model in range(101) if not outages.check(model, 0, sending=False)] == [0]
    outages.ended("another", 630)
    assert not outages.check(100, 0, sending=False)


@pytest.mark.parametrize(
    "fields", [{"lane": 1}, {"after": 1}, *({"timeout": each} for each in (-0.5, math.inf, math.nan, "1"))]
)
def test_work_that_a_replay_could_not_read_is_refused_by_its_field(fields):
    with pytest.raises(TypeError, match=f"Work.{next(iter(fields))}"):
        _checked(Work({}, **fields))


@pytest.mark.parametrize(("given", "kept"), [(None, None), (0, 0), (0.5, 0.5), (True, 1.0)])
def test_work_is_logged_with_the_types_that_a_replay_gives(given, kept):
    checked = _checked(Work({}, timeout=given, background=1, needs_approval="yes", light=[]))
    assert repr(checked) == repr(Work({}, timeout=kept, background=True, needs_approval=True, light=False))


async def test_a_caller_that_is_cancelled_while_the_session_opens_leaves_it_free(rig, autojump_clock):
    rig.store = SlowStore()
    async with rig.agent(work(1000, tool="safe")).open("s") as session:
        await session.send("Go.")
        await trio.sleep(10)
        after = await rig.crash()
        await session.stop()
    rig.store = SlowStore()
    await rig.store.create("s", after.store.read("s"))
    began = trio.current_time()
    with trio.move_on_after(0.5):
        async with rig.agent().open("s"):
            pytest.fail("it opened before its first commit")
    assert trio.current_time() - began < 10
    assert [each.reason for each in await rig.records("closed")] == ["detached"]


async def test_the_wall_clock_is_adopted_only_while_the_session_rests(rig, autojump_clock, monkeypatch):
    async def last_time():
        return [commit.at async for commit in rig.store.read("s")][-1]

    wall = 2_000_000_000
    monkeypatch.setattr(time, "time", lambda: wall + trio.current_time())
    async with rig.agent(work(10)).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        wall += 100
        await session.wait()
        assert await last_time() < wall
        await session.send("Again.")
        assert await last_time() > wall


async def test_progress_is_redacted_in_order_and_a_slow_hook_skips_to_the_latest(autojump_clock):
    async def count(context: harness.ToolContext) -> str:
        for number in range(5):
            context.progress(f"step {number}")
            await trio.sleep(1 if number != 3 else 10)
        return "counted"

    async def shout(call, output, deps):
        await trio.sleep(3.5 if output.status == "running" else 0)
        return output.text.upper()

    model = ScriptedModel([call("count"), "Done."])
    agent = harness.Agent(model, tools=[harness.tool(count)], after_call=shout, store=harness.MemoryStore())
    shown = []

    async def read(events):
        shown.extend([event.text async for event in events if event.type == "progress"])

    async with trio.open_nursery() as nursery, agent.open("s") as session:
        nursery.start_soon(read, session.events())
        await session.send("Count.")
        await trio.sleep(30)
    assert shown == ["STEP 0", "STEP 3"]


@pytest.mark.parametrize("returned", ["", [("seconds", 1), ("say", "pairs")]])
async def test_a_hook_s_answer_that_only_converts_to_a_mapping_refuses_the_call(
    rig, autojump_clock, returned
):
    async def before(call, deps):
        return returned

    await rig.agent(work(1), before_call=before).run("Go.", session="s")
    assert (rig.started, "before_call raised TypeError" in rig.seen()[-1]) == ([], True)


async def test_ctrl_c_is_never_raised_inside_an_actor(rig, autojump_clock):
    protected = {}

    class Watching(SeenIds):
        def admit(self, item):
            protected["inbox"] = trio.lowlevel.currently_ki_protected()
            return super().admit(item)

    class Store(harness.MemoryStore):
        async def append(self, owner, commit):
            protected["coordinator"] = trio.lowlevel.currently_ki_protected()
            await super().append(owner, commit)

    def reply(request):
        protected["model"] = trio.lowlevel.currently_ki_protected()
        return "Done."

    await harness.Agent(ScriptedModel(reply), store=Store(), inbox=Watching).run("Go.")
    assert protected == {"inbox": True, "coordinator": True, "model": True}


async def test_an_input_that_waits_for_a_slow_commit_already_counts(rig, autojump_clock):
    async def attempt(after, decide, **options):
        await trio.sleep(after)
        try:
            answers[after] = await decide(pending.id, **options)
        except harness.InputError as error:
            answers[after] = str(error)

    rig.store, answers = SlowStore(), {}
    async with rig.agent(work(1, tool="risky")).open("s") as session:
        await session.send("Go.")
        (pending,) = (await session.wait()).approvals
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.send, "This keeps the log busy.")
            nursery.start_soon(partial(attempt, 0.1, session.approve, input_id="yes"))
            nursery.start_soon(partial(attempt, 0.2, session.approve, input_id="yes"))
            nursery.start_soon(attempt, 0.3, session.deny)
    assert answers == {0.1: True, 0.2: False, 0.3: "the call c1 has just been decided"}


@pytest.mark.parametrize(("words", "described_first"), [(1, False), (3000, True)])
async def test_only_a_long_first_message_waits_for_the_model_s_window(autojump_clock, words, described_first):
    class Described:
        name = "test/described"

        async def describe(self, settings):
            order.append("describe")
            return ModelInfo()

        async def respond(self, request, exchange):
            order.append("respond")
            return Reply((Text("Done."),))

    order = []
    await harness.Agent(Described(), store=harness.MemoryStore()).run("word " * words)
    assert order == (["describe", "respond"] if described_first else ["respond", "describe"])


async def test_a_heartbeat_waits_ten_seconds_for_output_that_does_not_come(autojump_clock):
    async def output(operation):
        await trio.sleep(0 if operation.id == "quick" else 1000)
        return "so far"

    async def unchanged(call, text):
        return text

    send, sent = trio.open_memory_channel(1)
    parts = {"operations": SimpleNamespace(peek=output), "hooks": SimpleNamespace(redact_output=unchanged)}
    async with trio.open_nursery() as tasks:
        actor = OperationActor(
            log=None, coordinator=send, retry_timeout=0, tasks=tasks, releases=tasks, **parts
        )
        actor.take(SampleOutput((SimpleNamespace(id="quick"), SimpleNamespace(id="stuck"))))
    assert (sent.receive_nowait().outputs, trio.current_time()) == ({"quick": "so far", "stuck": ""}, 10)


async def test_the_program_s_log_has_the_error_of_a_hook(rig, autojump_clock, caplog):
    async def before(call, deps):
        raise KeyError("the cause")

    await rig.agent(work(1), before_call=before).run("Go.", session="s")
    assert "before_call raised in session s" in caplog.text and "the cause" in caplog.text


async def test_a_model_that_cannot_connect_fails_the_turn_and_not_the_session(rig, autojump_clock):
    class Unconnected(ScriptedModel):
        def connect(self):
            raise KeyError("no connection")

    with pytest.raises(KeyError, match="no connection"):
        await harness.Agent(Unconnected([]), store=rig.store).run("Go.", session="s")
    assert [each.reason for each in await rig.records("closed")] == ["failed"]


def test_a_signal_during_a_tool_s_check_is_not_taken_for_the_tool_s_fault():
    tool = SimpleNamespace(translate=lambda arguments: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        _translate(tool, None, {})
