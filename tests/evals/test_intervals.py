import pytest

from benchmarks.intervals import cost, coverage, dice, success
from harness.evals import Trial
from harness.evals.intervals import student
from harness.evals.report import report_of


def trial(configuration, task, number, outcome, cost=1.0):
    counts = dict.fromkeys(("tokens", "turns", "seconds", "summaries", "maskings", "recalls"), 1)
    named = {"configuration": configuration, "task": str(task), "number": number, "outcome": outcome}
    return Trial(**named, **counts, cost=cost, reason="", folder="")


def test_students_quantiles_are_those_of_the_tables():
    assert [round(student(0.95, n), 3) for n in (1, 2, 5, 19, 100)] == [12.706, 4.303, 2.571, 2.093, 1.984]


@pytest.mark.parametrize(("tasks", "repeats"), [(5, 3), (20, 1), (20, 5)])
@pytest.mark.parametrize("shape", [(0.2, 0.2), (20, 20), (2, 0.5)], ids=["unlike", "alike", "easy"])
def test_intervals_of_success_cover_the_truth(tasks, repeats, shape):
    dice.seed(1)
    assert min(coverage(success, tasks, repeats, shape, runs=300).values()) >= 0.91


@pytest.mark.parametrize(("spread", "least"), [(0.5, 0.93), (1, 0.89)])
def test_intervals_of_cost_cover_the_truth(spread, least):
    dice.seed(1)
    assert min(coverage(cost, 20, spread, runs=300).values()) >= least


def test_repeats_that_always_agree_add_no_certainty():
    def estimate(repeats):
        trials = [
            trial("a", t, n, "passed" if t % 2 else "failed") for t in range(10) for n in range(repeats)
        ]
        return report_of(trials, {"a": "m"}, True).configurations["a"].success

    assert estimate(50) == estimate(1) and estimate(1).low < 0.25


def test_pairing_finds_a_difference_that_the_spread_of_the_tasks_would_hide():
    trials = [trial("a", t, 1, "failed" if t < 8 else "passed", 1 + t) for t in range(20)]
    trials += [trial("b", t, 1, "passed", 0.5 + t + t % 2 / 10) for t in range(20)]
    trials += [trial("a", 99, 1, "passed", 1000), trial("b", 99, 1, "outage", 0)]
    (found,) = report_of(trials, {"a": "m", "b": "m"}, True).differences
    assert (found.tasks, found.success.mean, found.cost.mean) == (20, 0.4, pytest.approx(-0.45))
    assert not found.success.within_noise and not found.cost.within_noise and found.turns.within_noise
