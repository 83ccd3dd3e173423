"""`harness approve` with an edit, and for a call inside a subagent."""

import harness
from harness.testing import ScriptedModel, call
from tests.cli.show_kit import command


@harness.tool(needs_approval=True)
def refund(euros: int) -> str:
    return f"refunded {euros}"


def test_an_edit_is_checked_and_show_says_who_approved_and_what_ran():
    model = ScriptedModel([call("refund", euros=80), "Done."])
    agent = harness.Agent(model, tools=[refund])
    agent.run_sync("Go", session="s")
    assert "still waits" in command("approve", "s", "--arguments", '{"euros": "many"}')[2]
    assert "not valid JSON" in command("approve", "s", "--arguments", "{")[2]
    assert command("approve", "s", "--arguments", '{"euros": 50}', "--by", "ann")[0] == 0
    agent.run_sync(session="s")
    assert model.requests[-1].items[-1].text.endswith("refunded 50")
    shown = command("show", "s")[1]
    assert 'c1 by ann with {"euros":50}' in shown
    assert 'c1 was {"euros": 80}' in shown


def test_a_subagents_call_is_decided_through_its_parent():
    model = ScriptedModel([call("refund", euros=80), "Done."])
    clerk = harness.Agent(model, tools=[refund]).as_tool("clerk", "Refunds.")
    agent = harness.Agent(ScriptedModel([call("clerk", task="Refund it."), "Done."]), tools=[clerk])
    agent.run_sync("Go", session="s")
    assert "c1.c1 refund" in command("show", "s")[1]
    assert "still waits" in command("approve", "s", "--arguments", "{}")[2]
    assert command("approve", "s", "c1.c1", "--arguments", '{"euros": 50}')[0] == 0
    assert agent.run_sync(session="s").status == "done"
    assert model.requests[-1].items[-1].text.endswith("refunded 50")
