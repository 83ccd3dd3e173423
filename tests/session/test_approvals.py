import pytest
import trio

import harness
from harness.testing import call
from tests.session.rig import work


async def test_a_call_waits_in_the_log_while_others_run_and_is_approved_hours_later(rig, autojump_clock):
    result = await rig.agent([work(1, "deployed", "risky"), work(5)], "May I?").run("Go", session="s")
    (pending,) = result.approvals
    assert (result.status, rig.started) == ("needs_approval", ["after 5"])
    assert (pending.tool, pending.arguments) == ("risky", {"seconds": 1, "say": "deployed"})

    await trio.sleep(5 * 3600)
    after = await rig.crash()
    async with after.agent().open("s") as session:
        assert (await session.wait()).approvals == (pending,)
        await session.approve(pending.id)
        assert (await session.wait()).status == "done"
    assert after.finished == ["deployed"]
    assert "deployed" in after.seen()[-1]
    assert await after.breaches() == []


async def test_waiting_on_an_approval_alone_costs_no_request(rig, autojump_clock):
    async with rig.agent(work(1, tool="risky")).open() as session:
        await session.send("Go")
        await trio.sleep(7200)
        await session.approve("c1")
    assert rig.asked_at == [0, 7201]
    assert rig.seen() == ["Go", "after 1"]


async def test_the_model_reads_why_a_call_was_denied(rig, autojump_clock):
    async with rig.agent(work(1, tool="risky")).open() as session:
        await session.send("Go")
        await session.wait()
        assert await session.deny("c1", "Not on a Friday.", input_id="no")
        assert not await session.deny("c1", "Not on a Friday.", input_id="no")
        with pytest.raises(harness.InputError, match="waits for approval"):
            await session.approve("c1")
    assert rig.started == []
    assert rig.seen()[-1] == "Not run: the user denied it. Not on a Friday."


async def test_a_predicate_chooses_by_the_arguments(rig, autojump_clock):
    @harness.tool(needs_approval=lambda arguments: arguments["amount"] > 100)
    async def pay(amount: int) -> str:
        return f"paid {amount}"

    result = await rig.agent([call("pay", amount=5), call("pay", amount=500)], tools=[pay]).run("Go")
    assert [pending.arguments for pending in result.approvals] == [{"amount": 500}]
    assert rig.seen()[1] == "paid 5"


async def test_a_predicate_sees_what_the_function_would_get(rig, autojump_clock):
    @harness.tool(needs_approval=lambda arguments: arguments.get("target") == "production")
    async def deploy(target: str = "production") -> str:
        return "deployed"

    result = await rig.agent(call("deploy"), tools=[deploy]).run("Go")
    assert result.status == "needs_approval"


async def test_a_predicate_that_raises_runs_nothing(rig, autojump_clock):
    @harness.tool(needs_approval=lambda arguments: 1 / 0)
    async def pay() -> None:
        rig.started.append("pay")

    await rig.agent(call("pay"), tools=[pay]).run("Go")
    assert rig.started == []
    assert "ZeroDivisionError" in rig.seen()[-1]
