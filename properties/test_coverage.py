"""The fixed part of the suite: saved plans, numbered plans and crashes, and what they reach together."""

import inspect
from collections import Counter
from functools import cache, partial
from itertools import chain, islice
from typing import get_args

import pytest
from attrs import evolve

from harness.testing import Simulator
from harness.testing.checkers import CHECKERS
from harness.testing.server.blocks import Wire
from harness.testing.simulator import random_plan, reach
from harness.testing.simulator.loading import scenarios
from harness.testing.simulator.plan import DISK_POINTS, WORLD_POINTS, Fault
from properties.bugs import BUGS
from properties.mutants import witnesses
from properties.saved import saved_plans

SIMULATOR = Simulator()
NUMBERED = 75
STRIDE = 89
"""Of a scenario's other crashes, one in this many is tried. `harness.testing.sweep` tries them all."""


def killed_at_each(point, plan):
    """Killed at each write, a session resumes from each prefix of its log."""
    for index, points in enumerate(SIMULATOR.run(plan).points):
        for nth in range(1, points.count(point) + 1):
            lives = list(plan.lives)
            lives[index] = evolve(lives[index], faults=(*lives[index].faults, Fault(point, nth, "kill")))
            yield evolve(plan, lives=tuple(lives))


def crashed(plan):
    return chain(killed_at_each("write", plan), islice(SIMULATOR.faulted(plan), 0, None, STRIDE))


def killed_at_each_kind_of_point(plan):
    """A first life whose sync fails makes the store truncate, and the next one read."""
    plan = evolve(plan, lives=(evolve(plan.lives[0], faults=(Fault("sync:turn", 1, "error"),)), *plan.lives))
    for point in (*DISK_POINTS, *WORLD_POINTS):
        yield from islice(killed_at_each(point, plan), 2 if point in WORLD_POINTS else 1)


def crashed_twice(plan):
    for once in islice(killed_at_each("write", plan), 1, None, 2):
        yield from islice(
            killed_at_each("write", evolve(once, lives=(*once.lives, plan.lives[-1]))), 0, None, 3
        )


def on_each_wire(plan):
    return [evolve(plan, model=wire) for wire in get_args(Wire)]


def alone(plan):
    return [plan]


SAVED = {"plans": alone, "corners": on_each_wire, "decisions": alone}
GROUPS = {
    **{
        f"{folder}/{name}": partial(variants, plan)
        for folder, variants in SAVED.items()
        for name, plan in saved_plans(folder).items()
    },
    **{f"random/{number}": lambda number=number: [random_plan(number)] for number in range(NUMBERED)},
    **{f"crashes/{name}": partial(crashed, plan) for name, plan in scenarios().items()},
    "points/calls": partial(killed_at_each_kind_of_point, scenarios()["calls"]),
    "syncs/hosts": partial(killed_at_each, "sync", saved_plans("corners")["retry_elsewhere"]),
    "pairs/stop": partial(crashed_twice, scenarios()["stop"]),
}
_TRIED = [random_plan(number) for number in range(NUMBERED)]
_TRIED += (plan for folder in SAVED for plan in saved_plans(folder).values())
# The plans that catch the planted bugs, so that none of those can return while this suite passes.
GROUPS |= {
    f"witness/{bug}": partial(alone, plan) for bug, (_, plan) in witnesses().items() if plan not in _TRIED
}


@cache
def checked(group):
    return Counter(name for plan in GROUPS[group]() for name in reach.situations(SIMULATOR.check(plan)))


@pytest.mark.parametrize("group", GROUPS)
def test_every_guarantee_holds(group):
    assert checked(group)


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
