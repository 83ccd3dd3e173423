import json
import random
from collections import Counter
from pathlib import Path
from statistics import quantiles

import pytest

from benchmarks.cost.compare import compare
from benchmarks.cost.generate import generate
from benchmarks.cost.graphs import graphs, overlaps
from benchmarks.cost.sheets import SHEETS
from harness import Settings
from harness.cost.billing import bill
from harness.cost.replay import BLOCKING, POLLING, POLLING_NEWEST, UNREAL, Loop, replay
from harness.cost.script import IDLE_TOKENS, SUMMARY_TOKENS
from harness.cost.workload import Call, Reuse, Step, Workload, load

RECORDED = Path(__file__).parents[3] / "shared/data/workloads"
recorded = pytest.mark.skipif(not RECORDED.is_dir(), reason="the recorded shapes are absent")
DEFAULT = Loop(Settings())


def step(*seconds, result=500, **fields):
    return Step(model_s=5, output_tokens=200, calls=tuple(Call(each, result) for each in seconds), **fields)


def purposes(trace):
    return Counter(sent.purpose for sent in trace.requests)


def test_a_blocking_loop_sends_one_request_a_step_and_each_extends_the_last():
    workload = Workload(10_000, (step(1, 30), step(), step(2, user_wait_s=100, user_tokens=50), step()))
    trace = replay(workload, BLOCKING)
    prompts = [sent.prompt for sent in trace.requests]
    assert prompts == pytest.approx([10_000, 11_200, 11_450, 12_150], abs=30)
    assert [sent.shared for sent in trace.requests] == [0, *prompts[:-1]]
    assert trace.seconds == pytest.approx(4 * 5 + 30 + 100 + 2, abs=0.1)


@pytest.mark.parametrize(
    ("loop", "extras"),
    [
        (BLOCKING, {}),
        (POLLING, {"poll": 6}),
        (UNREAL, {"early wake": 2, "heartbeat": 1}),
        (DEFAULT, {"early wake": 1, "heartbeat": 1}),
    ],
    ids=["blocking", "polling", "unreal", "default"],
)
def test_each_policy_pays_for_its_own_way_of_waiting(loop, extras):
    trace = replay(Workload(100_000, (step(1, 10, 1500), step())), loop)
    assert purposes(trace) == {"work": 2, **extras}
    assert all(sent.prompt >= 100_000 and sent.output for sent in trace.requests)
    assert trace.seconds == pytest.approx(1510, abs=0.1)


def test_a_placeholder_stays_in_the_prompt():
    workload = Workload(10_000, (step(1, 100), step()))
    first, _, last = replay(workload, UNREAL).requests
    plain_first, plain_last = replay(workload, BLOCKING).requests
    assert first.prompt > plain_first.prompt
    assert last.prompt - first.prompt > plain_last.prompt - plain_first.prompt + IDLE_TOKENS + 20


@pytest.mark.parametrize("loop", [BLOCKING, POLLING, UNREAL, DEFAULT])
def test_every_policy_takes_independent_steps_in_one_reply(loop):
    workload = Workload(5000, (step(1, 1), step(1, needs=(0,)), step(1, needs=(1,)), step()))
    assert [sent.output for sent in replay(workload, loop).requests] == [200, 400, 200]


def test_a_summary_is_paid_for_and_misses_the_cache_only_under_unreal_agents_policy():
    workload = Workload(450_000, (*[step(1, result=9000)] * 8, step()))
    for loop, cached in ((BLOCKING, True), (UNREAL, False)):
        requests = replay(workload, loop).requests
        (at,) = [at for at, sent in enumerate(requests) if sent.purpose == "summary"]
        assert (requests[at].cacheable, requests[at].output) == (cached, SUMMARY_TOKENS)
        assert requests[at + 1].shared == 0  # The first eviction adds a tool.


@pytest.mark.parametrize(("ending", "refreshes"), [("never closed", 2 + 3), ("closed at each rest", 0)])
def test_only_a_session_that_is_held_open_refreshes_at_rest(ending, refreshes):
    workload = Workload(50_000, (step(), step(user_wait_s=600)))
    trace = replay(workload, Loop(Settings(), ending=ending), SHEETS[0])
    assert purposes(trace) == Counter(work=2, refresh=refreshes)
    assert (bill(trace, SHEETS[0]).usage.cache_write > 100_000) == (not refreshes)


@pytest.mark.parametrize(
    ("holders", "recalls"), [(("r0.0",), 1), (("r0.0", "a0.0"), 0), (("r0.0", "r2.0"), 0), (("u0.0",), 0)]
)
def test_a_quote_of_nothing_in_view_costs_a_request_and_the_item_returns(holders, recalls):
    steps = (step(1, result=8000), step(1), step(1), step(), step(1, user_wait_s=9000), step())
    reuse = [Reuse(argument_tokens=(50,))] * 6
    reuse[4] = Reuse(quotes=(holders,))
    workload = Workload(5000, steps, tuple(reuse))
    ours, whole = (replay(workload, loop, SHEETS[0]) for loop in (DEFAULT, BLOCKING))
    assert (purposes(ours)["recall"], purposes(whole)["recall"]) == (recalls, 0)
    saved = whole.requests[-1].prompt - ours.requests[-1].prompt
    assert saved == pytest.approx(8000 * (not recalls), abs=500)


def test_mechanisms_add_up_and_no_choice_of_cache_beats_hindsight():
    steps = (*[step(1, 200, result=6000)] * 6, step(700), step(), step(1, user_wait_s=5000), step())
    for sheet, bills in compare(Workload(30_000, steps)).items():
        dollars = {name: total.dollars for name, total in bills.policies.items()}
        added = sum(bills.mechanisms.values())
        assert dollars[f"blocking-{sheet.shortest}"] + added == pytest.approx(dollars["default"])
        assert bills.mechanisms["early wakes, heartbeats and preamble"] > 0
        assert bills.mechanisms["masking, with its recalls"] < 0
        assert dollars["hindsight"] < dollars["default"]


def any_workload(rng):
    steps, calls = [], 0
    for _ in range(rng.randint(1, 8)):
        seconds = [rng.choice([0, 0.5, 3, 45, 700]) for _ in range(rng.choice([0, 1, 1, 3]))]
        if seconds and rng.random() < 0.4:
            fields = {"needs": tuple(rng.sample(range(calls), min(calls, rng.randint(0, 2))))}
        else:
            fields = {"user_wait_s": rng.choice([0, 0, 0.3, 400]), "user_tokens": rng.choice([0, 20])}
        steps.append(step(*seconds, result=rng.choice([0, 500, 50_000]), **fields))
        calls += len(seconds)
    return Workload(rng.choice([0, 30_000]), tuple(steps))


def check_all_work_is_done(seed):
    workload = any_workload(random.Random(seed))
    for loop in (BLOCKING, POLLING, POLLING_NEWEST, UNREAL, DEFAULT):
        trace = replay(workload, loop)
        done = sum(sent.output // 200 for sent in trace.requests if sent.purpose == "work")
        assert done == len(workload.steps), seed
        assert trace.seconds >= workload.critical_path - 0.01, seed


def test_every_policy_does_all_the_work_and_none_beats_the_critical_path():
    for seed in range(12):
        check_all_work_is_done(seed)


def test_the_critical_path_is_the_longest_chain():
    workload = Workload(0, (step(100, 1), step(10, needs=(1,)), step(200, needs=(2,)), step()))
    assert workload.critical_path == 5 + 1 + 5 + 10 + 5 + 200 + 5


@pytest.mark.parametrize("name", [name for name, graph in graphs().items() if overlaps(graph)])
def test_defaults_stay_near_the_critical_path_where_a_blocking_loop_does_not(name):
    graph = graphs()[name]
    assert (
        replay(graph, DEFAULT, SHEETS[0]).seconds
        <= 1.1 * graph.critical_path
        < replay(graph, BLOCKING).seconds
    )


def test_a_model_that_uses_its_early_wakes_is_not_kept_waiting_in_a_large_context():
    graph = graphs(seed=2)["edit-while-testing-100k"]
    assert replay(graph, DEFAULT, SHEETS[0]).seconds <= 1.1 * graph.critical_path


@pytest.mark.parametrize("name", [name for name, graph in graphs().items() if not overlaps(graph)])
def test_waiting_costs_little_more_than_blocking_where_waking_early_only_loses(name):
    sheet = SHEETS[0]
    ours, blocking = (replay(graphs()[name], loop, sheet) for loop in (DEFAULT, BLOCKING))
    assert ours.seconds == pytest.approx(blocking.seconds, rel=0.01)
    assert bill(ours, sheet).dollars <= 1.1 * min(bill(blocking, sheet, each).dollars for each in sheet.write)


def test_a_grace_of_one_second_wakes_for_every_result():
    trace = replay(graphs()["barriers-20k"], Loop(Settings(grace=1)))
    assert purposes(trace)["early wake"] == 30


def test_the_generator_is_seeded():
    assert generate(1, 2) == generate(1, 2) != generate(2, 2)


@pytest.fixture(scope="module")
def made_and_real():
    return generate(sessions=100), load(RECORDED)


@recorded
@pytest.mark.parametrize(
    "values",
    [
        lambda step: [step.output_tokens],
        lambda step: [call.result_tokens for call in step.calls],
        lambda step: [call.run_s + 0.01 for call in step.calls],
        lambda step: [step.user_wait_s] * (step.user_wait_s >= 10),
    ],
    ids=["output", "results", "durations", "pauses"],
)
def test_generated_sessions_have_the_recorded_quartiles(values, made_and_real):
    made, real = (
        quantiles(value for workload in each.values() for step in workload.steps for value in values(step))
        for each in made_and_real
    )
    assert made == pytest.approx(real, rel=0.3)


@recorded
@pytest.mark.parametrize("name", ["claude-code-01", "claude-code-11", "codex-05", "codex-11"])
def test_a_blocking_replay_sends_about_what_the_recorded_session_did(name):
    file = RECORDED / f"{name}.json"
    real = json.loads(file.read_bytes())["recorded"]
    requests = replay(load(file)[name], BLOCKING).requests
    assert len(requests) - real["requests"] in (0, 1)  # The results of a last step are read too.
    assert sum(sent.prompt for sent in requests) == pytest.approx(real["input_tokens"], rel=0.12)
