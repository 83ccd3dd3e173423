"""Properties of whole simulations, over plans that Hypothesis draws."""

from typing import get_args

import pytest
from attrs import evolve
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from harness.testing import Plan, Simulator
from harness.testing.server.blocks import Wire
from harness.testing.simulator import reach
from harness.testing.simulator.draw import draw_plan
from harness.testing.simulator.plan import Life, PlannedAnswer, PlannedCall, Step

pytestmark = pytest.mark.search

SIMULATOR = Simulator()
plans = st.randoms(use_true_random=False).map(draw_plan)
calls = st.builds(PlannedCall, takes=st.sampled_from([0, 1.5, 9]), image=st.booleans(), garbled=st.booleans())
answers = st.builds(PlannedAnswer, st.lists(calls, max_size=2).map(tuple), thinks=st.booleans())
UNSHRUNK = settings(phases=[Phase.generate], report_multiple_bugs=False)
"""`check` shrinks a plan itself, in far fewer runs."""


@settings(UNSHRUNK, max_examples=12)
@given(plans)
def test_every_guarantee_holds(plan):
    SIMULATOR.check(plan)


@settings(UNSHRUNK, max_examples=5)
@given(plans)
def test_a_plan_and_its_json_give_one_trace(plan):
    first, second = SIMULATOR.run(plan), SIMULATOR.run(Plan.from_json(plan.to_json()))
    note(plan.to_json())
    assert first.plan == second.plan
    assert (first.observations, first.points) == (second.observations, second.points)


@pytest.mark.parametrize("wire", get_args(Wire))
@settings(UNSHRUNK, max_examples=4)
@given(st.data(), st.lists(answers, max_size=6), st.sampled_from(["kill", "power"]))
def test_requests_hold_through_a_crash_a_fork_a_compaction_and_a_change_of_provider(
    wire, data, script, death
):
    other = data.draw(st.sampled_from([each for each in get_args(Wire) if each != wire]))
    first = (Step("send"), Step("send", 1, 2), Step("fork", 2, data.draw(st.integers(1, 2))), Step(death, 3))
    second = (Step("send", 0, 3), Step("compact", 1), Step("send", 2, 4), Step(death, 3))
    third = (Step("send", 0, 5), Step("configure", 1, model=wire), Step("send", 2, 6))
    lives = (Life(first), Life(second, session="fork"), Life(third, session="fork"))
    plan = Plan(lives, tuple(script), seed=data.draw(st.integers(0, 99)), model=other)
    reached = reach.situations(SIMULATOR.check(evolve(plan, settings={"keep_tokens": 0})))
    hows = ("after a crash", "in a fork", "after a compaction", "after a change of provider")
    assert {f"{wire} request {how}" for how in hows} <= reached
