"""Simulates evaluations whose truth is known, and counts how often `harness eval`'s intervals cover it."""

import math
import random
from collections import Counter
from itertools import product

import click

from harness.evals.intervals import Estimate, amount, share, share_difference

RUNS = 1000
SHAPES = (0.1, 0.1), (0.5, 0.5), (20, 20), (0.9, 0.1), (2, 0.5), (19, 1), (0.3, 1)
"""Beta distributions of a task's chance of success."""
SPREADS = 0.5, 1
"""Standard deviations of the logarithm of a task's typical cost."""
dice = random.Random(1)


def covers(estimate: Estimate, truth: float) -> bool:
    return estimate.low <= truth <= estimate.high


def success(tasks: int, repeats: int, shape: tuple[float, float]) -> dict[str, bool]:
    """The worse configuration cannot do a fifth of the tasks."""

    def rate(chance: float) -> float:
        return sum(dice.random() < chance for _ in range(repeats)) / repeats

    truth, chances = shape[0] / sum(shape), [dice.betavariate(*shape) for _ in range(tasks)]
    worse = [rate(chance * (dice.random() > 0.2)) - rate(chance) for chance in chances]
    return {
        "success": covers(share([rate(chance) for chance in chances], tasks * repeats), truth),
        "difference in success": covers(share_difference(worse), -0.2 * truth),
        "no difference in success": share_difference([rate(c) - rate(c) for c in chances]).within_noise,
    }


def cost(tasks: int, spread: float) -> dict[str, bool]:
    """The cheaper configuration costs 0.6 times as much."""

    def spent(typical: float) -> float:
        return typical * dice.lognormvariate(-0.045, 0.3)

    truth, typical = math.exp(spread**2 / 2), [dice.lognormvariate(0, spread) for _ in range(tasks)]
    return {
        "cost": covers(amount([spent(each) for each in typical]), truth),
        "difference in cost": covers(amount([0.6 * spent(t) - spent(t) for t in typical]), -0.4 * truth),
        "no difference in cost": amount([spent(each) - spent(each) for each in typical]).within_noise,
    }


def coverage(simulate, *case, runs: int = RUNS) -> dict[str, float]:
    counts: Counter[str] = Counter()
    for _ in range(runs):
        counts.update(simulate(*case))
    return {name: count / runs for name, count in counts.items()}


@click.command()
def command() -> None:
    """Print the least and the most coverage over all the cases."""
    for tasks in (20, 5):
        by_success = [coverage(success, tasks, *case) for case in product((1, 3, 10), SHAPES)]
        for cases in (by_success, [coverage(cost, tasks, spread) for spread in SPREADS]):
            for name in cases[0]:
                shares = [each[name] for each in cases]
                print(f"{tasks} tasks, {name}: {min(shares):.0%} to {max(shares):.0%}")
