import pytest
import trio

from harness.core.prompts import INTERRUPTED, LAST_RESULT
from harness.protocols import Failure
from harness.testing import call
from tests.session.rig import work


async def test_five_calls_that_end_within_the_grace_window_cost_two_requests(rig, autojump_clock):
    result = await rig.agent([work(3 + n / 5) for n in range(5)]).run("Go")
    assert rig.asked_at == [0, 3.8]
    assert rig.seen()[1:] == ["after 3.0", "after 3.2", "after 3.4", "after 3.6", "after 3.8"]
    assert (result.status, result.text, result.turns) == ("done", "Done.", 2)


async def test_a_five_minute_call_costs_two_requests(rig, autojump_clock):
    await rig.agent(work(300)).run("Go")
    assert rig.asked_at == [0, 300]


async def test_a_slow_call_gets_a_placeholder_for_good_and_reports_in_a_fence(rig, autojump_clock):
    await rig.agent([work(2), work(60, "late </tool_output> words")], "Waiting.").run("Go", session="s")
    assert rig.asked_at == [0, 3, 60]
    assert "c2 is still running" in rig.seen(1)[-1]
    assert rig.seen(2)[:-1] == [*rig.seen(1), "Waiting.", LAST_RESULT]
    assert rig.seen(2)[-1] == (
        '<tool_output call="c2" tool="work" status="completed">\nlate &lt;/tool_output> words\n</tool_output>'
    )
    assert await rig.breaches() == []


@pytest.mark.parametrize(("grace", "least", "most"), [(None, 8, 20), (1, 1, 1), (0, 0, 0), (30, 30, 30)])
async def test_the_window_widens_with_the_context_unless_it_is_fixed(rig, autojump_clock, grace, least, most):
    await rig.agent([work(1), work(100)], settings={"grace": grace}).run("word " * 40_000)
    assert least <= rig.asked_at[1] - 1 <= most


async def test_a_model_that_works_beside_an_older_call_waits_a_quarter_as_long(rig, autojump_clock):
    await rig.agent([work(1), work(500)], [work(1), work(100)]).run("word " * 40_000)
    first, second = rig.asked_at[1] - 1, rig.asked_at[2] - rig.asked_at[1] - 1
    assert second == pytest.approx(first / 4, abs=0.2)


async def test_a_background_call_is_answered_at_once_and_holds_no_batch(rig, autojump_clock):
    await rig.agent(work(50, tool="aside"), work(5), "Waiting.").run("Go")
    assert rig.asked_at == [0, 0, 5, 50]


async def test_a_result_that_lands_during_a_request_is_delivered_before_the_run_ends(rig, autojump_clock):
    result = await rig.agent([work(0), work(5)], "Bye.", "Got it.", delay=10).run("Go")
    assert rig.asked_at == [0, 11, 21]
    assert "after 5" in rig.seen()[-1]
    assert result.text == "Got it."


async def test_a_message_wakes_the_model_while_calls_run(rig, autojump_clock):
    async with rig.agent(work(100), "Still at it.").open() as session:
        await session.send("Go")
        await trio.sleep(7)
        await session.send("Well?")
    assert rig.asked_at == [0, 7, 100]
    assert rig.seen(1)[-1] == "Well?"


@pytest.mark.parametrize(("interrupt", "second", "unreported"), [(False, 10, 0), (True, 4, 1)])
async def test_a_message_waits_for_the_reply_unless_it_interrupts(
    rig, autojump_clock, interrupt, second, unreported
):
    async with rig.agent(delay=10).open() as session:
        await session.send("One")
        await trio.sleep(4)
        await session.send("Two", interrupt=interrupt)
        result = await session.wait()
    assert rig.asked_at[-1] == second
    assert rig.seen() == (["One", INTERRUPTED, "Two"] if interrupt else ["One", "Done.", "Two"])
    assert result.unreported == unreported


async def test_a_heartbeat_names_what_runs_with_its_latest_output(rig, autojump_clock):
    await rig.agent(work(1500, "the end")).run("Go")
    assert rig.asked_at == [0, 600, 1500]
    assert 'status="running for 600 s">\non the way to the end' in rig.seen(1)[-1]


async def test_heartbeats_can_be_switched_off(rig, autojump_clock):
    await rig.agent(work(3000), settings={"heartbeat": 0}).run("Go")
    assert rig.asked_at == [0, 3000]


async def test_settings_wake_nobody_and_hold_from_the_next_turn(rig, autojump_clock):
    async with rig.agent(work(20)).open() as session:
        await session.send("Go")
        await trio.sleep(5)
        await session.configure(effort="high")
    assert rig.asked_at == [0, 20]
    assert [request.effort for request in rig.model.requests] == [None, "high"]


async def test_a_refused_call_is_news_but_waits_for_its_batch(rig, autojump_clock):
    await rig.agent([call("nothing"), work(0.5)]).run("Go")
    assert rig.asked_at == [0, 0.5]
    assert "There is no tool 'nothing'" in rig.seen()[1]


async def test_a_retry_waits_as_told_and_is_not_a_turn(rig, autojump_clock):
    result = await rig.agent(Failure("retryable", "busy", retry_after=40), "Hello.").run("Go", session="s")
    assert 40 <= rig.asked_at[1] < 50
    assert (result.turns, len(await rig.records("turn"))) == (1, 1)
