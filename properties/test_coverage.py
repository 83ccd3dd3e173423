"""The fixed part of the suite: saved plans, numbered plans and sweeps, and what they reach together."""

import inspect
from collections import Counter
from functools import cache
from itertools import islice
from typing import get_args

import pytest
from attrs import evolve

from harness.testing import Simulator
from harness.testing.checkers import CHECKERS
from harness.testing.server.blocks import Wire
from harness.testing.simulator import random_plan, reach
from harness.testing.simulator.loading import scenarios
from properties.bugs import BUGS
from properties.saved import saved_plans

SIMULATOR = Simulator()
NUMBERED = 120
GROUPS = {
    "saved": lambda: saved_plans("plans").values(),
    "corners": lambda: [
        evolve(p, model=wire) for p in saved_plans("corners").values() for wire in get_args(Wire)
    ],
    "decisions": lambda: saved_plans("decisions").values(),
    "numbered": lambda: map(random_plan, range(NUMBERED)),
    **{f"sweep of {name}": lambda plan=plan: SIMULATOR.faulted(plan) for name, plan in scenarios().items()},
    "some pairs": lambda: islice(SIMULATOR.faulted(scenarios()["stop"], depth=2), 0, None, 53),
}


@cache
def checked(group):
    return Counter(name for plan in GROUPS[group]() for name in reach.situations(SIMULATOR.check(plan)))


@pytest.mark.parametrize("group", GROUPS)
def test_every_guarantee_holds(group):
    assert checked(group)["closed: done"]


@pytest.mark.timeout(600)  # Run alone, or in a process of its own, it checks every group itself.
def test_every_listed_situation_is_reached():
    reached = sum(map(checked, GROUPS), Counter())
    print(reach.report(reached))
    assert not reach.missed(reached)


def test_every_checker_has_a_planted_bug():
    assert {bug.breaks for bug in BUGS.values()} == {checker.__name__ for checker in CHECKERS}


def test_no_planted_bug_patches_the_simulator():
    owners = {inspect.getmodule(bug.owner).__name__ for bug in BUGS.values()}
    assert not [name for name in owners if name.startswith("harness.testing")]
