"""Hooks before and after a call."""

import threading

import pytest
import trio

import harness
from harness.testing import ScriptedModel, call
from tests.session.rig import work

SECRET = "hunter2"


async def mask(call, output, deps):
    return output.text.replace(SECRET, "***")


async def hang(*arguments):
    await trio.sleep_forever()


async def whole_store(rig):
    ids = [info.id for info in await rig.store.sessions()]
    events = [event for name in ids async for event in harness.read_events(rig.store, name)]
    return "\n".join(repr(event.record) for event in events if event.type != "model_response")


async def test_a_hook_sees_the_call_and_the_deps_and_can_refuse(rig, autojump_clock):
    seen = []

    async def before(call, deps):
        seen.append((call.id, call.tool, call.arguments, call.session_id, deps))
        if call.arguments["say"] == "no":
            raise harness.ToolError("not for this user.")

    await rig.agent([work(0, "no"), work(0, "yes")], before_call=before).run("Go.", session="s", deps="D")
    assert ("c1", "work", {"seconds": 0, "say": "no"}, "s", "D") in seen
    assert rig.started == ["yes"]
    assert rig.seen()[-2:] == ["Not run: not for this user.", "yes"]
    assert await rig.breaches() == []


@pytest.mark.parametrize("in_place", [False, True])
async def test_changed_arguments_run_are_logged_and_are_told_to_the_model(rig, autojump_clock, in_place):
    async def before(call, deps):
        return call.arguments.update(say="b") if in_place else call.arguments | {"say": "b"}

    await rig.agent(work(1, "a"), before_call=before).run("Go.", session="s")
    assert rig.started == ["b"]
    assert [r.arguments for r in await rig.records("tool_call_status") if r.arguments] == [
        {"seconds": 1, "say": "b"}
    ]
    assert 'changed before this call ran, to: {"seconds":1,"say":"b"}' in rig.seen()[-1]
    assert await rig.breaches() == []


@pytest.mark.parametrize(
    ("returned", "told"),
    [
        ({"seconds": "soon", "say": "a"}, "does not take"),
        ({"seconds": object()}, "before_call raised TypeError"),
        (False, "before_call raised TypeError"),
        (KeyError(SECRET), "before_call raised KeyError"),
        (KeyboardInterrupt(), "before_call raised RuntimeError"),
    ],
)
async def test_a_hook_that_goes_wrong_refuses_the_call(rig, autojump_clock, returned, told):
    async def before(call, deps):
        if isinstance(returned, BaseException):
            raise returned
        return returned

    await rig.agent(work(1), before_call=before).run("Go.", session="s")
    assert rig.started == []
    assert rig.seen()[-1].startswith("Not run") and told in rig.seen()[-1]
    assert SECRET not in await whole_store(rig)


@pytest.mark.parametrize(("asked", "changed"), [(10, 80), (80, 10)])
async def test_a_change_cannot_slip_past_an_approval_in_either_direction(rig, autojump_clock, asked, changed):
    @harness.tool(needs_approval=lambda arguments: arguments["euros"] > 50)
    async def refund(euros: int) -> str:
        return f"refunded {euros}"

    async def before(call, deps):
        return {"euros": changed}

    agent = rig.agent(call("refund", euros=asked), tools=[refund], before_call=before)
    async with agent.open("s") as session:
        await session.send("Go.")
        (pending,) = (await session.wait()).approvals
        assert pending.arguments == {"euros": changed}
        await session.approve(pending.id)
    assert rig.seen()[-1].endswith(f"refunded {changed}")
    assert await rig.breaches() == []


async def test_the_hook_judges_an_edit_and_the_approver_sees_any_change_to_it(rig, autojump_clock):
    async def shout(call, deps):
        return call.arguments | {"say": call.arguments["say"].upper()}

    async with rig.agent(work(1, "a", "risky"), before_call=shout).open("s") as session:
        await session.send("Go.")
        await session.wait()
        await session.approve("c1", arguments={"seconds": 1, "say": "b"})
        assert [each.arguments["say"] for each in (await session.wait()).approvals] == ["B"]
        await session.approve("c1")
    assert rig.started == ["B"]


async def test_a_slow_hook_holds_up_no_other_call(rig, autojump_clock):
    async def before(call, deps):
        await trio.sleep(100 * (call.id == "c1"))

    await rig.agent([work(1, "a", "aside"), work(1, "b")], before_call=before).run("Go.", session="s")
    assert rig.finished == ["b", "a"]
    assert await rig.breaches() == []


async def test_results_progress_peeks_and_heartbeats_are_redacted(rig, autojump_clock):
    async def leak(context: harness.ToolContext) -> str:
        context.progress(f"using {SECRET}")
        await trio.sleep(100)
        return f"used {SECRET}"

    tools = [harness.tool(leak, background=True), harness.tools.peek()]
    script = call("leak"), call("Peek", call="c1")
    agent = rig.agent(*script, delay=1, tools=tools, settings={"heartbeat": 60}, after_call=mask)
    async with agent.open("s") as session:
        events = session.events()
        await session.send("Go.")
        async for event in events:
            if event.type == "progress":
                break
    assert event.text == "using ***"
    told = "\n".join(rig.seen())
    assert told.count("using ***") == 2 and "used ***" in told
    assert SECRET not in await whole_store(rig)


@pytest.mark.parametrize("error", [RuntimeError(SECRET), harness.ToolError("it is private"), None])
async def test_a_redaction_that_goes_wrong_withholds_the_output(rig, autojump_clock, error):
    async def after(call, output, deps):
        if error:
            raise error
        return True

    await rig.agent(work(1, SECRET), after_call=after).run("Go.", session="s")
    assert rig.seen()[-1].startswith("The call's status is completed, but its output is withheld")
    assert SECRET not in await whole_store(rig)


async def test_a_failure_is_redacted_too(rig, autojump_clock):
    async def fail() -> str:
        raise RuntimeError(f"bad {SECRET}")

    await rig.agent(call("fail"), tools=[fail], after_call=mask).run("Go.", session="s")
    assert "bad ***" in rig.seen()[-1]


@pytest.mark.parametrize("hook", ["before_call", "after_call"])
async def test_a_hook_that_hangs_does_not_hold_up_a_stop(rig, autojump_clock, hook):
    async with rig.agent(work(1, SECRET), **{hook: hang}).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        assert (await session.stop()).status == "stopped"
    assert trio.current_time() < 8
    assert SECRET not in await whole_store(rig)


async def test_a_hook_that_hangs_times_out_and_fails_closed(rig, autojump_clock):
    await rig.agent(work(1), before_call=hang, settings={"operation_timeout": 9}).run("Go.")
    assert (rig.started, rig.seen()[-1]) == ([], "Not run: before_call raised TimeoutError")


async def crashed_in(rig, hook, step):
    async with rig.agent(step, **{hook: hang}).open("s") as session:
        await session.send("Go.")
        await trio.sleep(5)
        after = await rig.crash()
        await session.stop()
    return after


async def test_a_crash_in_the_hook_before_runs_it_again_and_then_the_call_once(rig, autojump_clock):
    async def before(call, deps):
        return call.arguments | {"say": "b"}

    after = await crashed_in(rig, "before_call", work(1, "a"))
    await after.agent(before_call=before).run(session="s")
    assert (rig.started, after.started) == ([], ["b"])
    assert await after.breaches() == []


@pytest.mark.parametrize(("tool", "told"), [("work", "Outcome unknown"), ("safe", "***")])
async def test_a_crash_in_the_hook_after_counts_as_one_in_the_call(rig, autojump_clock, tool, told):
    after = await crashed_in(rig, "after_call", work(1, SECRET, tool))
    await after.agent(after_call=mask).run(session="s")
    assert after.seen()[-1].startswith(told)
    assert SECRET not in await whole_store(after)


async def test_a_parents_hooks_cover_a_subagent_and_the_calls_inside_it(rig, autojump_clock):
    seen = []

    async def before(call, deps):
        seen.append((call.tool, deps))

    child = rig.agent(work(1, SECRET)).as_tool("helper", "Helps.")
    model = ScriptedModel([call("helper", task="Do it."), "Done."])
    parent = harness.Agent(model, tools=[child], store=rig.store, before_call=before, after_call=mask)
    await parent.run("Go.", deps="D")
    assert seen == [("helper", "D"), ("work", "D")]
    assert rig.seen()[-1] == "***"
    assert SECRET not in await whole_store(rig)


def test_sync_hooks_run_off_the_loop_and_cover_commands(tmp_path):
    threads = []

    def before(call, deps):
        threads.append(threading.current_thread())
        return {"command": call.arguments["command"].replace("one", "two")}

    model = ScriptedModel([call("Bash", command="echo one hunter$((1+1))"), "Done."])
    harness.Agent(
        model,
        tools=[harness.tools.bash()],
        workspace=tmp_path,
        before_call=before,
        after_call=lambda call, output, deps: output.text.replace(SECRET, "***"),
    ).run_sync("Go.")
    assert model.requests[-1].items[-1].text.strip().endswith("two ***")
    assert threads != [threading.current_thread()]


@pytest.mark.parametrize("name", ["before_call", "after_call", "validate_answer"])
@pytest.mark.parametrize("hook", [lambda only: None, "text"])
def test_a_hook_of_the_wrong_shape_is_refused_at_once(name, hook):
    with pytest.raises(harness.ConfigError, match=f"{name} must be a function of"):
        harness.Agent(ScriptedModel([]), **{name: hook})
