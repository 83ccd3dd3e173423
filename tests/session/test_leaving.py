"""The ways in which a session closes. Each leaves it resumable."""

import signal

import pytest
import trio

import harness
from harness.core.prompts import INTERRUPTED
from harness.protocols import Failure
from harness.testing import call
from tests.session.rig import work


async def reasons(rig):
    return [record.reason for record in await rig.records("closed")]


async def test_leaving_the_block_waits_for_rest(rig, autojump_clock):
    async with rig.agent(work(30)).open("s") as session:
        await session.send("Go")
    assert (rig.finished, await reasons(rig)) == (["after 30"], ["done"])


async def test_a_hard_stop_cancels_the_calls_and_binds_only_until_closed(rig, autojump_clock):
    agent = rig.agent([work(30), work(40)])
    async with agent.open("s") as session:
        await session.send("Go")
        await trio.sleep(1)
        assert (await session.stop("enough")).status == "stopped"
    assert (trio.current_time(), rig.finished) == (1, [])
    assert (await agent.run("And now?", session="s")).status == "done"
    assert [text.split("\n")[0] for text in rig.seen()[1:]] == ["Canceled: enough"] * 2 + [
        INTERRUPTED,
        "And now?",
    ]
    assert await rig.breaches() == []


async def test_a_stop_when_idle_lets_the_work_end(rig, autojump_clock):
    async with rig.agent(work(30)).open("s") as session:
        await session.send("Go")
        result = await session.stop(when_idle=True)
    assert (result.status, result.text, rig.finished) == ("done", "Done.", ["after 30"])


async def test_the_callers_exception_stops_it_and_comes_out_unwrapped(rig, autojump_clock):
    with pytest.raises(KeyError):
        async with rig.agent(work(30)).open("s") as session:
            await session.send("Go")
            await trio.sleep(1)
            raise KeyError
    assert (rig.finished, await reasons(rig)) == ([], ["stopped"])


async def test_cancellation_stops_it_in_mid_request(rig, autojump_clock):
    with trio.move_on_after(3):
        await rig.agent(delay=60).run("Go", session="s")
    assert trio.current_time() == 3
    assert [record.stop for record in await rig.records("model_response")] == ["interrupted"]
    assert await reasons(rig) == ["stopped"]


@pytest.mark.parametrize(("timeout", "closed_at", "told"), [(30, 10, "after 10"), (4, 5, "Outcome unknown")])
async def test_detaching_gives_functions_time_and_starts_nothing_new(
    rig, autojump_clock, timeout, closed_at, told
):
    agent = rig.agent(work(10))
    async with agent.open("s") as session:
        await session.send("Go")
        await trio.sleep(1)
        assert (await session.detach(timeout)).status == "detached"
    assert (round(trio.current_time()), len(rig.model.requests)) == (closed_at, 1)
    await agent.run(session="s")
    assert rig.seen()[-1].startswith(told)
    assert rig.started == ["after 10"]


async def test_a_final_failure_is_logged_then_raised_and_the_message_is_kept(rig, autojump_clock):
    agent = rig.agent(work(1), Failure("final", "no credit"), "Paid up.")
    with pytest.raises(harness.ModelError, match="no credit") as caught:
        await agent.run("Go", session="s")
    assert caught.value.session_id == "s"
    assert caught.value.usage.total > 0
    assert await reasons(rig) == ["failed"]
    assert (await agent.run(session="s")).text == "Paid up."
    assert rig.started == ["after 1"]


async def test_closing_after_a_final_failure_lets_functions_finish(rig, autojump_clock):
    agent = rig.agent([work(1), work(100)], Failure("final", "no credit"))
    with pytest.raises(harness.ModelError):
        await agent.run("Go", session="s")
    await agent.run(session="s")
    assert rig.finished == ["after 1", "after 100"]
    assert "after 100" in rig.seen()[-1]


async def test_leaving_raises_a_failure_that_the_caller_has_not_heard_of(rig, autojump_clock):
    with pytest.raises(harness.ModelError, match="second"):
        async with rig.agent(Failure("final", "first"), Failure("final", "second")).open() as session:
            await session.send("Go")
            with pytest.raises(harness.ModelError, match="first"):
                await session.wait()
            await session.send("Again")
            await trio.sleep(5)


async def test_a_bug_in_a_model_reaches_the_caller_as_it_is(rig, autojump_clock):
    class Broken:
        name = "broken"

        async def respond(self, request, exchange):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await harness.Agent(Broken(), store=rig.store).run("Go", session="s")
    assert (await rig.agent().run(session="s")).text == "Done."


def test_ctrl_c_within_an_async_tool_stops_the_session_and_comes_out_bare(rig):
    async def crunch() -> None:
        signal.raise_signal(signal.SIGINT)
        await trio.sleep_forever()

    agent = rig.agent(call("crunch"), tools=[crunch])
    with pytest.raises(KeyboardInterrupt):
        trio.run(lambda: agent.run("Go", session="s"))
    assert trio.run(reasons, rig) == ["stopped"]
