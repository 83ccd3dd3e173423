import json

import pytest
import trio

import harness
from harness.evals.folders import remove
from harness.protocols import Failure, Reply, Text
from harness.testing import ScriptedModel, call
from tests.evals.kit import agent, outcomes, steps, task

RIGHT, WRONG = steps("echo 42 >answer"), steps("echo 41 >answer")


async def test_each_way_to_end_is_counted_apart(run, tasks, tmp_path):
    task(tasks)
    report = await run(
        {
            "passed": agent(RIGHT),
            "failed": agent(WRONG),
            "refused": agent(lambda _: Reply((), "refusal", refusal="No.")),
            "limit": agent(steps("echo 42 >answer", "true"), max_turns=1),
            "outage": agent(lambda _: Failure("retryable", "overloaded")),
            "outage (key)": agent(lambda _: Failure("final", "HTTP 401: invalid key")),
            "failed (silent)": agent(lambda _: Reply(())),
            "limit (output)": agent(lambda _: Reply((Text("And"),), "length")),
        }
    )
    stored = json.loads((tmp_path / "out/report.json").read_text())["configurations"]
    for name, figures in stored.items():
        assert (figures["trials"], figures[name.split()[0]]) == (1, 1)
    success = [each["success"] and each["success"]["mean"] for each in stored.values()]
    assert success == [1, 0, 0, 0, None, None, 0, 0] and not report.complete


async def test_a_broken_verifier_is_told_from_a_wrong_answer(run, tasks):
    task(tasks, "missing-program", "no-such-program")
    task(tasks, "syntax", '#!/bin/sh -e\necho "')
    task(tasks, "missing-interpreter", "#!/no/such/shell\ntrue")
    task(tasks, "set-up", setup_sh="exit 4")
    task(tasks, "fails-its-solution", "exit 1", solution__solve_sh="true")
    # These two end as a broken one does, but the solution or another trial shows that they can pass.
    task(tasks, "solvable", "./program", solution__solve_sh="echo true >program; chmod +x program")
    task(tasks, "passed-by-one", "./script")
    configurations = {"idle": agent(steps()), "busy": agent(steps("echo true >script; chmod +x script"))}
    report = await run(configurations, jobs=4)
    sound = {key: value for key, value in outcomes(report).items() if value != "broken"}
    assert sound == {
        **{(name, "solvable"): "failed" for name in configurations},
        ("idle", "passed-by-one"): "failed",
        ("busy", "passed-by-one"): "passed",
    }
    assert (report.configurations["busy"].scored, report.configurations["busy"].success.mean) == (2, 0.5)


async def test_a_verifier_that_passes_without_any_work_is_broken(run, tasks):
    task(tasks, test="grep 42 answer\necho checked")
    model = ScriptedModel(WRONG)
    (trial,) = (await run({"x": agent(model)})).trials
    assert (trial.outcome, trial.reason) == ("broken", "the untouched workspace passes")
    task(tasks)
    assert outcomes(await run({"x": agent(model)})) == {("x", "a"): "failed"} and len(model.requests) == 2


async def test_an_answer_that_cuts_the_verifier_short_is_wrong_unless_more_time_helps(run, tasks, tmp_path):
    task(tasks, "crash", "sh program")
    task(tasks, "git", "exit 128")
    configurations = {"x": agent(steps(f"echo 'test -e {tmp_path}/go || exit 139' >program"))}
    assert set(outcomes(await run(configurations)).values()) == {"failed"}
    (tmp_path / "go").touch()
    assert outcomes(await run(configurations))["x", "crash"] == "failed"
    assert outcomes(await run(configurations, test_timeout=601))["x", "crash"] == "passed"


async def test_a_verifier_that_was_never_seen_to_pass_is_named_with_its_last_line(run, tasks, tmp_path):
    task(tasks, "doubted", 'echo first; echo "$0 lacks pytest"; exit 1')
    task(tasks, "solvable", solution__solve_sh="echo 42 >answer")
    assert (await run({"x": agent(steps())})).unproven == ("doubted",)
    page = (tmp_path / "out/index.html").read_text()
    assert "doubted: tests/test.sh exited with 1: tests/test.sh lacks pytest" in page


async def test_a_very_deep_workspace_does_not_end_the_evaluation(run, tasks):
    task(tasks, test=f"test -d {(deep := 'd/' * 1100)}")
    try:
        assert outcomes(await run({"x": agent(steps(f"test -d d || mkdir -p {deep}"))}))["x", "a"] == "passed"
    finally:
        remove(tasks.parent / "out")  # Too deep for pytest's own clean-up.


async def test_a_verifier_that_hangs_is_ended_and_tried_again_by_the_next_run(run, tasks, tmp_path):
    task(tasks, test=f"test -e {tmp_path}/mended || sleep 600; exit 1")
    model = ScriptedModel(steps())
    (trial,) = (await run({"x": agent(model)}, test_timeout=0.2)).trials
    assert (trial.outcome, trial.reason) == ("broken", "tests/test.sh ran for over 0.2 seconds")
    (tmp_path / "mended").touch()
    assert (await run({"x": agent(model)})).complete and len(model.requests) == 1


async def test_every_trial_starts_afresh_from_the_workspace_and_the_set_up(run, tasks):
    test = '[ "$(cat count)" = "$(printf "given\\nset up\\nmodel")" ] && grep -q Done "$HARNESS_ANSWER"'
    task(
        tasks,
        test=test,
        workspace__count="given\n",
        setup_sh='cat "$(dirname "$0")/data" >>count',
        data="set up\n",
    )
    report = await run(
        {"one": agent(steps("test ! -e ~/seen && touch ~/seen && echo model >>count"))}, repeat=2
    )
    assert report.configurations["one"].passed == 2 and (tasks / "a/workspace/count").read_text() == "given\n"


async def test_scripts_saved_on_windows_work_and_keep_their_options(run, tasks):
    task(
        tasks,
        "crlf",
        "\ufeff#!/bin/sh\r\ntest -f made -a -s $HARNESS_ANSWER\r\n",
        "\ufeffGo.\r\nNow.\r\n",
        setup_sh="touch made\r\n",
    )
    task(tasks, "strict", "#!/bin/sh -e\nfalse\ntrue\n")
    model = ScriptedModel(steps())
    assert outcomes(await run({"x": agent(model)}, jobs=1)) == {
        ("x", "crlf"): "passed",
        ("x", "strict"): "failed",
    }
    assert model.requests[0].items[0].text == "Go.\nNow."


@pytest.mark.parametrize(("down", "outcome"), [(True, "outage"), (False, "limit")])
async def test_time_that_goes_to_an_outage_is_not_held_against_the_model(run, tasks, down, outcome):
    async def script(request):
        if not down:
            await trio.sleep_forever()
        return Failure("retryable", "overloaded")

    task(tasks)
    (trial,) = (await run({"x": agent(script, max_time=2, max_attempts=None)})).trials
    assert trial.outcome == outcome
    (trial,) = (await run({"x": agent(lambda _: "Done.", max_time=2)})).trials
    assert trial.outcome == ("failed" if down else "limit")


async def test_a_priced_model_has_a_cost_limit_by_default(run, tasks):
    class Priced(ScriptedModel):
        async def describe(self, settings):
            return harness.protocols.ModelInfo(priced=True)

    task(tasks)
    model = Priced(lambda _: Reply((call("Read", path="f"),), usage=harness.Usage(1), cost=3))
    (trial,) = (await run({"x": agent(model)})).trials
    assert (trial.outcome, trial.cost) == ("limit", 6)


async def test_a_provider_that_is_down_is_not_asked_for_every_trial(run, tasks):
    task(tasks)
    model = ScriptedModel(lambda _: Failure("retryable", "down"))
    assert (await run({"x": agent(model)}, repeat=8, jobs=1)).configurations["x"].outage == 8
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"instruction": " "}, "instruction.md is blank"),
        ({"test": ""}, "every trial would pass"),
        ({"test": "e\0x\0"}, "not UTF-8"),
        ({"test": "echo 0 >/logs/verifier/reward.txt"}, "exit code"),
        ({"Workspace__f": ""}, "name it workspace"),
        ({"workspace": ""}, "not a directory"),
    ],
)
async def test_a_mistake_in_a_task_is_refused_before_anything_runs(run, tasks, tmp_path, files, cause):
    task(tasks, "a")
    task(tasks, "b", **files)
    with pytest.raises(harness.ConfigError, match=cause):
        await run({"x": agent(RIGHT)})
    assert not (tmp_path / "out").exists()


async def test_a_task_with_misspelt_files_is_not_skipped_in_silence(run, tasks):
    task(tasks)
    (tasks / "b").mkdir()
    (tasks / "b/Instructions.txt").write_text("Go.")
    with pytest.raises(harness.ConfigError, match=r"b/instruction\.md"):
        await run({"x": agent(RIGHT)})


async def test_tools_get_the_deps_and_nothing_waits_for_the_outside(run, tasks):
    def look(context: harness.ToolContext[str]) -> str:
        return context.deps

    def nap() -> harness.Sleep:
        return harness.Sleep(3600)

    task(tasks, test='test -s "$HARNESS_ANSWER"')
    model = ScriptedModel([call("nap"), call("look"), "Done."])
    report = await run({"x": harness.Agent(model, tools=[look, nap])}, deps="given")
    assert report.configurations["x"].passed == 1 and model.requests[-1].items[-1].text == "given"


async def test_subagents_work_in_the_trials_workspace_and_home(run, tasks, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    model = ScriptedModel(steps("echo 42 >answer; touch ~/seen"))
    top = harness.Agent(
        model, tools=[harness.tools.bash()], workspace=elsewhere, env={"HOME": str(elsewhere)}
    )
    for _ in range(2):
        model = ScriptedModel(steps(call("child", task="Go.")))
        top = harness.Agent(model, tools=[top.as_tool("child", "Helps.")], workspace=elsewhere)
    task(tasks)
    assert (await run({"x": top})).configurations["x"].passed == 1
    assert (tmp_path / "out/trials/x/a/1/home/seen").exists() and not any(elsewhere.iterdir())
