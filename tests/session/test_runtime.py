"""Opening, the clock, and inputs that must change nothing."""

import time

import pytest
import trio
from trio.testing import MockClock

import harness
from harness.protocols import Failure, ModelInfo, Reply, Text
from harness.testing import ScriptedModel, call
from tests.session.rig import Rig, work

TOO_LONG = "word " * 200_000


async def log_of(store, session="s"):
    return [event async for event in harness.read_events(store, session)]


def test_one_agent_keeps_the_time_across_trio_runs():
    model = ScriptedModel(
        lambda request: "ok" if len(request.items) % 4 == 3 else call("Bash", command="echo hi")
    )
    agent = harness.Agent(model, tools=[harness.tools.bash()], store=(store := harness.MemoryStore()))
    for _ in range(6):
        agent.run_sync("Go.", session="s")
        assert model.requests[-1].items[-1].text.strip() == "hi"
    assert all(abs(event.at - time.time()) < 600 for event in trio.run(log_of, store))


@pytest.mark.parametrize("step", [7200, -7200])
def test_a_step_of_the_wall_clock_is_not_kept(step, monkeypatch):
    rig, real = Rig(), time.time

    async def main():
        async with rig.agent(work(5), "Waited.").open("s") as session:
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda: real() + step)
                await session.configure(effort="low")
            await session.send("Go.")
        return await log_of(rig.store)

    *_, last = trio.run(main, clock=MockClock(autojump_threshold=0))
    assert abs(last.at - real()) < 600
    assert rig.seen()[-1] == "after 5"


async def test_a_message_sent_during_a_reply_does_not_take_over_its_answer(rig, autojump_clock):
    async with rig.agent("To A.", "To B.", delay=10).open("s") as session:
        await session.send("A", input_id="a")
        await trio.sleep(1)
        await session.send("B", input_id="b")
        assert [(await session.wait(input_id=each)).text for each in "ab"] == ["To A.", "To B."]


async def test_a_message_whose_calls_outlast_the_next_is_answered_after_them(rig, autojump_clock):
    async with rig.agent(work(50), "Not yet.", "It is built.", "To C.").open("s") as session:
        await session.send("A", input_id="a")
        await trio.sleep(1)
        await session.send("B")
        await session.wait()
        await session.send("C")
        assert (await session.wait(input_id="a")).text == "It is built."


async def test_a_message_that_was_stopped_has_no_answer_of_a_later_one(rig, autojump_clock):
    agent = rig.agent(work(50), "To B.")
    async with agent.open("s") as session:
        await session.send("A", input_id="a")
        await trio.sleep(1)
        await session.stop()
    await agent.run("B", session="s")
    result = await agent.run("A", session="s", input_id="a")
    assert (result.status, result.text) == ("stopped", "")


async def test_an_earlier_answer_is_given_although_a_later_message_failed(rig, autojump_clock):
    async with rig.agent("To A.", Failure("final", "no credit")).open("s") as session:
        await session.send("A", input_id="a")
        await session.wait()
        await session.send("B")
        assert (await session.wait(input_id="a")).text == "To A."


class Priced(ScriptedModel):
    async def describe(self, settings):
        return ModelInfo(priced=True)


async def test_a_model_that_is_refused_or_repeated_is_never_used(autojump_clock):
    own, unpriced, repeated = Priced(["Mine."]), ScriptedModel([]), Priced([])
    agent = harness.Agent(own, store=harness.MemoryStore(), settings=harness.Settings(max_cost=1))
    async with agent.open() as session:
        with pytest.raises(harness.ConfigError, match="prices"):
            await session.configure(model=unpriced)
        await session.configure(effort="low", input_id="c")
        assert not await session.configure(model=repeated, input_id="c")
        await session.send("Hello")
    assert [len(model.requests) for model in (own, unpriced, repeated)] == [1, 0, 0]


async def stopped(rig):
    agent = rig.agent(work(50))
    async with agent.open("s") as session:
        await session.send("Go.")
        await trio.sleep(1)
        await session.stop()
    return agent


async def test_a_refused_message_leaves_a_stopped_session_as_it_was(rig, autojump_clock):
    agent, before = await stopped(rig), await log_of(rig.store)
    with pytest.raises(harness.InputError):
        await rig.agent(instructions="Changed.").run(TOO_LONG, session="s")
    async with agent.open("s", resume=False) as session:
        await trio.sleep(60)
        assert (await session.wait()).status == "stopped"
    assert await log_of(rig.store) == before


async def test_a_refused_first_message_creates_no_session(rig, autojump_clock):
    with pytest.raises(harness.InputError):
        await rig.agent().run(TOO_LONG, session="s")
    assert not await rig.store.sessions()


async def test_settings_do_not_restart_a_stopped_session_and_a_resume_does(rig, autojump_clock):
    async with (await stopped(rig)).open("s", resume=False) as session:
        await session.configure(effort="high")
        await session.compact()
        await trio.sleep(60)
        assert (session.snapshot.status, len(rig.model.requests)) == ("stopped", 1)
        await session.resume()
    assert any(text.startswith("Canceled") for text in rig.seen())
    assert rig.model.requests[-1].effort == "high"
    assert not await rig.breaches()


async def test_a_refused_input_that_leaves_the_block_cancels_nothing(rig, autojump_clock):
    with pytest.raises(harness.InputError):
        async with rig.agent(work(5)).open("s") as session:
            await session.send("Go.")
            await trio.sleep(1)
            await session.send(TOO_LONG)
    assert rig.finished == ["after 5"]


@pytest.mark.parametrize("step", [7200, -7200])
async def test_a_step_of_the_wall_clock_disturbs_no_running_work(rig, step, monkeypatch, autojump_clock):
    real = time.time
    async with rig.agent(work(5), work(6), settings={"max_time": 600}).open("s") as session:
        await session.send("Go.")
        monkeypatch.setattr(time, "time", lambda: real() + step)
        result = await session.wait()
    assert (result.status, round(result.seconds), rig.asked_at) == ("done", 11, [0, 5, 11])


async def test_a_call_from_before_a_message_does_not_hold_up_its_answer(rig, autojump_clock):
    async with rig.agent(work(1, tool="risky"), "To A.", "To B.", "Deployed.").open("s") as session:
        for name in ("deploy", "a", "b"):
            await session.send(name, input_id=name)
            await session.wait()
        await session.approve("c1")
        answers = [(await session.wait(input_id=each)).text for each in ("deploy", "a")]
    assert answers == ["Deployed.", "To A."]


async def test_a_reply_that_was_cut_is_whole_although_the_next_message_came_in_between(rig, autojump_clock):
    async with rig.agent(Reply((Text("One, "),), "length"), "two.", "To B.", delay=10).open("s") as session:
        await session.send("A", input_id="a")
        await trio.sleep(15)
        await session.send("B")
        assert (await session.wait(input_id="a")).text == "One, two."


async def test_a_message_with_no_valid_answer_does_not_get_the_next_one_s(rig, autojump_clock):
    async with rig.agent("seven", "8", delay=10, output=int).open("s") as session:
        await session.send("A", input_id="a")
        await trio.sleep(1)
        await session.send("B")
        first, second = await session.wait(input_id="a"), await session.wait()
    assert (first.status, first.output, second.output) == ("stopped", None, 8)


async def test_repeating_an_answered_message_restarts_no_other(rig, autojump_clock):
    agent = rig.agent("To A.", delay=10)
    await agent.run("A", session="s", input_id="a")
    with trio.move_on_after(1):
        await agent.run("B", session="s")
    before = await log_of(rig.store)
    assert (await agent.run("A", session="s", input_id="a")).text == "To A."
    assert await log_of(rig.store) == before


async def test_repeating_a_message_that_a_private_model_failed_asks_the_agent_s_own(rig, autojump_clock):
    agent = rig.agent("Mine.")
    with pytest.raises(harness.ModelError):
        async with agent.open("s") as session:
            await session.configure(model=ScriptedModel([], name="private"))
            await session.send("A", input_id="a")
    assert (await agent.run("A", session="s", input_id="a")).text == "Mine."


async def test_an_inbox_cannot_refuse_a_stop(rig, autojump_clock):
    class OnlyMessages:
        def admit(self, item):
            if item.kind != "external":
                raise harness.InputError("over quota")
            return True

    with trio.move_on_after(1):
        await rig.agent(work(50), inbox=lambda logged: OnlyMessages()).run("Go.", session="s")
    assert (trio.current_time(), rig.finished) == (1, [])
