"""A session's work and its kills. One seed gives every subject the same plan."""

import random
from collections.abc import Sequence
from itertools import product
from typing import Literal, TypeAlias, get_args

from attrs import frozen

Moment: TypeAlias = Literal["request", "reply", "command", "long command", "result"]
Target: TypeAlias = Literal["process", "group"]
MOMENTS: tuple[Moment, ...] = get_args(Moment)
TARGETS: tuple[Target, ...] = get_args(Target)


@frozen
class Kill:
    moment: Moment
    target: Target
    fraction: float
    """How far into its moment the kill falls, from 0 to 1."""


@frozen
class Round:
    """One reply of the model, which asks for a command for each of `jobs`."""

    jobs: range
    kill: Kill | None


def plan_rounds(chance: random.Random, targets: Sequence[Target], most: int) -> list[Round]:
    """Plan each kind of kill once, or `most` of them. A first round without a kill shows that all works."""
    kills = [Kill(moment, target, chance.random()) for moment, target in product(MOMENTS, targets)]
    chance.shuffle(kills)
    rounds = [Round(range(1), None)]
    for kill in kills[:most]:
        first = rounds[-1].jobs.stop
        rounds.append(Round(range(first, first + chance.randint(1, 3)), kill))
    return rounds
