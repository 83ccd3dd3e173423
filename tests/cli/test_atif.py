"""Where Harbor is installed, its own validator judges every trajectory here too."""

import json
from importlib.util import find_spec

import pytest
import trio

import harness
from harness.cli.atif import trajectory
from harness.protocols import Failure, Opaque, Reply, Text, ToolCall
from harness.testing import ScriptedModel, call


async def nap(seconds: float) -> str:
    """Sleep."""
    await trio.sleep(seconds)
    return f"slept {seconds:g}"


@pytest.fixture
def store():
    return harness.MemoryStore()


def agent(store, script, **settings):
    settings = harness.Settings(**settings)
    return harness.Agent(
        ScriptedModel(script), instructions="Be brief.", tools=[nap], store=store, settings=settings
    )


async def exported(store, session="s"):
    made = json.loads(json.dumps(trajectory(session, [commit async for commit in store.read(session)])))
    if find_spec("harbor"):
        from harbor.utils.trajectory_validator import TrajectoryValidator

        validator = TrajectoryValidator()
        assert validator.validate(made), validator.get_errors()
    return made


def results(step):
    return [(each["source_call_id"], each["content"]) for each in step["observation"]["results"]]


async def test_steps_calls_and_totals(store):
    thinking = Opaque("scripted", {"type": "thinking", "thinking": "A nap helps.", "signature": "c2ln"}, True)
    first = Reply(
        (thinking, Text("Napping."), call("nap", seconds=0)), usage=harness.Usage(1, 20, 300, 4, 50)
    )
    last = Reply((Text("Done."),), usage=harness.Usage(6, 300, 0, 7))
    await agent(store, [first, last], effort="high").run("Rest.", session="s")
    made = await exported(store)
    system, user, calling, answer = made["steps"]
    assert [step["source"] for step in made["steps"]] == ["system", "user", "agent", "agent"]
    assert system["message"].endswith("Be brief.")
    assert [step["message"] for step in (user, calling, answer)] == ["Rest.", "Napping.", "Done."]
    assert (calling["reasoning_content"], calling["reasoning_effort"]) == ("A nap helps.", "high")
    (made_call,) = calling["tool_calls"]
    assert (made_call["function_name"], made_call["arguments"]) == ("nap", {"seconds": 0})
    assert results(calling) == [(made_call["tool_call_id"], "slept 0")]
    assert [tool["function"]["name"] for tool in made["agent"]["tool_definitions"]] == ["nap"]
    names = ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_usd")
    assert [calling["metrics"][name] for name in names] == [321, 20, 54, None]
    assert [made["final_metrics"][f"total_{name}"] for name in names] == [627, 320, 61, None]


async def test_a_late_result_stays_with_its_call(store, autojump_clock):
    script = [[call("nap", seconds=1), call("nap", seconds=700)], "Waiting.", "Still waiting.", "Done."]
    await agent(store, script, grace=1).run("Rest.", session="s")
    steps = (await exported(store))["steps"]
    slow = steps[2]["tool_calls"][1]["tool_call_id"]
    *_, late = (each for each in steps[2]["observation"]["results"] if each["source_call_id"] == slow)
    assert "slept 700" in late["content"]
    assert steps[late["extra"]["after_step"] - 1]["message"] == "Still waiting."
    assert [step["extra"]["event"] for step in steps[1:] if step["source"] == "system"] == [
        "heartbeat",
        "notice",
    ]


@pytest.mark.parametrize("arguments", ["{", "[1]", '{"seconds": NaN}'])
async def test_arguments_that_are_no_object_are_kept_as_text(store, arguments):
    await agent(store, [ToolCall("nap", arguments), "Sorry."]).run("Rest.", session="s")
    step = (await exported(store))["steps"][2]
    assert (step["tool_calls"][0]["arguments"], step["tool_calls"][0]["extra"]) == (
        {},
        {"raw_arguments": arguments},
    )
    assert len(results(step)) == 1


async def test_a_failed_model_and_a_session_without_input(store):
    with pytest.raises(harness.ModelError):
        await agent(store, [Failure("final", "no credit")]).run("Rest.", session="s")
    assert "no credit" in (await exported(store))["steps"][-1]["message"]
    async with agent(store, []).open("empty"):
        pass
    assert [step["source"] for step in (await exported(store, "empty"))["steps"]] == ["system"]


async def test_a_fork_marks_what_it_copied_and_does_not_pay_for_it(store):
    await agent(store, [call("nap", seconds=0), "Done."]).run("Rest.", session="parent")
    await harness.fork(store, "parent", turn=2, session="s")
    await agent(store, [Reply((Text("Again."),), usage=harness.Usage(9))]).run("More.", session="s")
    made = await exported(store)
    assert [step.get("is_copied_context", False) for step in made["steps"]] == [True] * 4 + [False] * 2
    assert made["final_metrics"]["total_prompt_tokens"] == 9


async def test_a_compaction_is_a_step(store):
    script = [*(["word " * 400, call("nap", seconds=0)] for _ in range(4)), "Done."]
    await agent(store, script, compact_at=1500, keep_tokens=0).run("Rest.", session="s")
    steps = (await exported(store))["steps"]
    at = next(at for at, step in enumerate(steps) if step.get("extra", {}).get("event") == "compaction")
    assert steps[at - 1]["extra"]["purpose"] == "summary"
    assert "A scripted summary." in steps[at]["message"]


async def test_a_history_is_copied_context_and_a_document_is_named_by_its_hash(store):
    made = {"id": "a", "type": "function", "function": {"name": "nap", "arguments": "{}"}}
    history = [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ]
    document = harness.document(b"Notes.")
    await agent(store, ["Read."]).run(document, session="s", history=history)
    _, past, message, _ = (await exported(store))["steps"]
    assert (past["is_copied_context"], results(past)) == (True, [("a", "ok")])
    assert message["message"] == f"[text/plain, sha256 {document.sha256}]"
