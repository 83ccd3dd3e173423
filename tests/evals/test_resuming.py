import pytest
import trio

import harness
from harness.protocols import Failure, Reply
from harness.testing import ScriptedModel
from tests.evals.kit import agent, outcomes, steps, task

APPENDS = steps("echo 42 >>answer")


async def test_a_second_run_adds_only_what_is_new(run, tasks):
    task(tasks)
    model = ScriptedModel(APPENDS)
    first = await run({"x": agent(model)})
    assert await run({"x": agent(model)}) == first and len(model.requests) == 2
    task(tasks, "b")
    assert (await run({"x": agent(model)}, repeat=2)).configurations["x"].passed == 4
    assert len(model.requests) == 8


async def test_a_trial_that_met_an_outage_goes_on_where_it_was(run, tasks):
    task(tasks)
    down = agent(steps("echo 42 >>answer", Failure("retryable", "down")))
    assert outcomes(await run({"x": down})) == {("x", "a"): "outage"}
    model = ScriptedModel(APPENDS)
    assert outcomes(await run({"x": agent(model)})) == {("x", "a"): "passed"} and len(model.requests) == 1


async def test_requests_that_are_always_rejected_do_not_keep_other_trials_from_their_turn(run, tasks):
    for name in "abcd":
        task(tasks, name, instruction=name)

    def script(request):
        return APPENDS(request) if request.items[0].text == "d" else Failure("final", "HTTP 400")

    found = [outcomes(await run({"x": agent(script)}, jobs=1))["x", "d"] for _ in range(2)]
    assert found == ["outage", "passed"]


async def test_a_cancelled_trial_goes_on_where_it_was(run, tasks):
    async def script(request):
        if len(request.items) > 1:
            scope.cancel()
            await trio.sleep_forever()
        return APPENDS(request)

    task(tasks)
    with trio.CancelScope() as scope:
        await run({"x": agent(script)})
    assert scope.cancelled_caught and outcomes(await run({"x": agent(APPENDS)})) == {("x", "a"): "passed"}


@pytest.mark.parametrize("last", ["Done.", Reply((), "refusal"), "limit"])
async def test_a_crash_just_after_the_session_gives_no_second_chance(run, tasks, tmp_path, last):
    task(tasks)
    model = ScriptedModel(steps("true", "true") if last == "limit" else lambda _: last)
    before = outcomes(await run({"x": agent(model, max_turns=1)}))
    for name in ("attempt.json", "verdict.json"):
        (tmp_path / "out/trials/x/a/1" / name).unlink(missing_ok=True)
    assert outcomes(await run({"x": agent(model, max_turns=1)})) == before and len(model.requests) == 1


async def test_a_verifier_that_was_interrupted_has_not_spoilt_the_answer(run, tasks, tmp_path):
    task(tasks, test=f"mv answer used || exit 1; test -e {tmp_path}/go || sleep 60")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, {"x": agent(APPENDS)})
        while not (tmp_path / "out/trials/x/a/1/workspace/used").exists():
            await trio.sleep(0.01)
        with pytest.raises(harness.ConfigError, match="another evaluation is running"):
            await run({"x": agent(APPENDS)})
        nursery.cancel_scope.cancel()
    (tmp_path / "go").touch()
    assert outcomes(await run({"x": agent(APPENDS)})) == {("x", "a"): "passed"}


async def test_changed_tests_judge_the_kept_answers_again(run, tasks):
    task(tasks, test="exit 1")
    model = ScriptedModel(APPENDS)
    assert outcomes(await run({"x": agent(model)})) == {("x", "a"): "failed"}
    task(tasks)
    assert outcomes(await run({"x": agent(model)})) == {("x", "a"): "passed"} and len(model.requests) == 2


async def test_a_changed_task_or_configuration_is_not_mixed_with_the_old(run, tasks):
    task(tasks)
    await run({"x": agent(steps())})
    with pytest.raises(harness.ConfigError, match=r"x has changed \(instructions, keep_turns\)"):
        await run({"x": agent(steps(), "Be brief.", keep_turns=2)})
    task(tasks, workspace__hint="42")
    with pytest.raises(harness.ConfigError, match="the task a has changed"):
        await run({"x": agent(steps())})


async def test_a_configuration_that_never_got_a_reply_may_be_corrected(run, tasks):
    task(tasks)
    await run({"x": agent(ScriptedModel([Failure("final", "no such model")], name="typo"))})
    assert outcomes(await run({"x": agent(APPENDS)})) == {("x", "a"): "passed"}


async def test_a_directory_with_somebody_elses_page_is_left_alone(run, tasks, tmp_path):
    task(tasks)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").write_text("mine")
    with pytest.raises(harness.ConfigError, match="not from an evaluation"):
        await run({"x": agent(steps())})
