import pytest
import trio
from click.testing import CliRunner

import harness
from benchmarks.__main__ import main
from benchmarks.cost.graphs import graphs
from harness.cost.readers import read_session
from harness.cost.replay import BLOCKING, UNREAL, Loop, replay
from harness.cost.shaping import whole
from harness.cost.workload import Call, Step, Workload, WorkloadError, load
from harness.protocols import Failure
from harness.testing import ScriptedModel, call

ORIGINAL = Workload(
    60_000,
    (
        Step(model_s=5, output_tokens=300, reasoning_tokens=100, calls=(Call(1, 1500), Call(1300, 800))),
        Step(model_s=7, output_tokens=9000, calls=(Call(2, 1900),)),
        Step(user_wait_s=90, model_s=3, output_tokens=100),
        Step(user_wait_s=4000, user_tokens=40, model_s=4, output_tokens=200, calls=(Call(30, 100),)),
        Step(model_s=2, output_tokens=50),
    ),
)


def figures(workload):
    return [
        figure
        for step in workload.steps
        for figure in (
            *(step.user_wait_s, step.model_s, step.output_tokens, step.reasoning_tokens, step.needs),
            *(each for made in step.calls for each in (made.run_s, made.result_tokens)),
        )
    ]


async def export(store, session):
    return whole(await read_session(store, session), session)


def exported(workload, loop):
    store = harness.MemoryStore()
    replay(workload, loop, store=store)
    return trio.run(export, store, "replay")


@pytest.mark.parametrize(
    "loop", [UNREAL, Loop(harness.Settings.preset("economy"))], ids=["unreal", "economy"]
)
def test_an_export_leaves_out_the_wakes_heartbeats_and_summaries_of_the_policy_that_ran(loop):
    again = exported(ORIGINAL, loop)
    assert figures(again) == pytest.approx(figures(ORIGINAL), abs=0.01)
    assert again.prompt_tokens == pytest.approx(ORIGINAL.prompt_tokens, abs=10)
    assert again.steps[3].user_tokens == 40


def test_work_done_beside_a_running_call_is_exported_as_independent_of_it():
    graph = graphs()["long-build-20k"]
    again = exported(graph, UNREAL)
    assert again.critical_path == pytest.approx(graph.critical_path, rel=0.01)
    assert replay(again, BLOCKING).seconds > 1.5 * again.critical_path


def test_a_real_session_and_its_fork_become_workloads_without_their_text(tmp_path):
    script = [
        [call("Bash", command="sleep 0.1; yes secret | head -n 500"), call("Absent")],
        "The secret is out.",
    ]
    store = harness.FileStore(tmp_path / "store")
    agent = harness.Agent(
        ScriptedModel(script), tools=[harness.tools.bash()], workspace=tmp_path, store=store
    )
    agent.run_sync("Tell me a secret.", session="real")
    trio.run(lambda: harness.fork(store, "real", turn=1, session="fork"))

    for name in ("real", "fork"):
        ran = CliRunner().invoke(main, ["cost", "--export", name, "--store", str(tmp_path / "store")])
        assert "secret" not in ran.stdout
        (tmp_path / f"{name}.json").write_text(ran.stdout)
    loaded = load(tmp_path)
    for each in loaded.values():
        command, refused = each.steps[0].calls
        assert command.result_tokens == pytest.approx(500 * len("secret\n") / 4, rel=0.1)
        assert command.run_s >= 0.1
        assert refused.result_tokens < 50
    assert [len(loaded[name].steps) for name in ("real", "fork")] == [2, 1]
    assert len(replay(loaded["real"], BLOCKING).requests) == 2


async def test_a_session_that_was_never_answered_is_refused():
    store = harness.MemoryStore()
    with pytest.raises(harness.ModelError):
        await harness.Agent(ScriptedModel([Failure("final", "no")]), store=store).run("Hi", session="s")
    with pytest.raises(WorkloadError, match="s has no answered turn"):
        await export(store, "s")
