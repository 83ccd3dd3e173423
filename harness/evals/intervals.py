"""Confidence intervals for trials that are clustered by task.

Repeats of one task are alike, so they are not independent evidence. Each function takes one value for each
task, and treats the tasks as a sample of those that one cares about. Student's interval is the base. It is
too narrow for a few values that are discrete or skewed, so each function corrects it for its own kind.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, variance

from attrs import frozen

LEVEL = 0.95


@frozen
class Estimate:
    """A mean over tasks, with its 95% interval. A single value gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None

    @property
    def within_noise(self) -> bool:
        """For a difference: whether the trials leave open that there is none."""
        return self.low is None or self.high is None or self.low <= 0 <= self.high


def share(rates: Sequence[float], trials: int) -> Estimate:
    """Estimate success from each task's rate: Wilson's interval, at the effective number of trials.

    That number is the trials' if tasks are all alike, and the tasks' if each always ends the same way.
    """
    tasks, mean = len(rates), fmean(rates)
    if tasks < 2:
        return Estimate(mean)
    # Two more tasks, as unlike the rest as tasks can be, keep a lucky sample from claiming too much.
    spread = mean * (1 - mean)
    alike = (variance(rates) * (tasks - 1) / spread + 2) / (tasks + 2) if spread else 1
    size = min(trials, tasks / alike)
    # The size has paid for having few tasks already, so the quantile stops growing.
    pull = student(LEVEL, max(tasks - 1, 10)) ** 2 / size
    middle, half = mean + pull / 2, math.sqrt(pull * (spread + pull / 4))
    low, high = (middle - half) / (1 + pull), (middle + half) / (1 + pull)
    return Estimate(mean, max(0, low) if mean else 0.0, min(1, high) if mean < 1 else 1.0)


def share_difference(differences: Sequence[float], level: float = LEVEL) -> Estimate:
    """Estimate a paired difference of rates. Half a task is added at 1 and at -1, as Agresti and Min do."""
    tasks, mean = len(differences), fmean(differences)
    if tasks < 2:
        return Estimate(mean)
    middle = sum(differences) / (tasks + 1)
    squares = sum(each**2 for each in differences) + 1 - (tasks + 1) * middle**2
    half = student(level, tasks) * math.sqrt(squares / tasks / (tasks + 1))
    return Estimate(mean, max(-1, min(mean, middle - half)), min(1, max(mean, middle + half)))


def amount(values: Sequence[float], level: float = LEVEL) -> Estimate:
    """Estimate a mean of values with a long tail, such as costs or their paired differences.

    Johnson's correction widens the side of the tail that the sample shows. A small sample often shows none,
    so the side away from 0 also reaches as far as the same error would on a logarithmic scale.
    """
    count, mean = len(values), fmean(values)
    if count < 2:
        return Estimate(mean)
    if not (deviation := math.sqrt(variance(values))):
        return Estimate(mean, mean, mean)
    quantile, error = student(level, count - 1), deviation / math.sqrt(count)
    half, size = quantile * error, fmean(map(abs, values))
    skew = fmean(((each - mean) / deviation) ** 3 for each in values)
    shift = error * skew * (2 * quantile**2 + 1) / (6 * math.sqrt(count))
    stretch = math.copysign(half * (math.expm1(reach := min(half / size, 1)) / reach - 1), mean)
    low, high = mean - half + min(0, shift) + min(0, stretch), mean + half + max(0, shift) + max(0, stretch)
    return Estimate(mean, low, high)


@cache
def student(level: float, freedom: int) -> float:
    """Return the `t` for which Student's distribution has the probability `level` between `-t` and `t`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, freedom) < level else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """The finite series of Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if odd else 1.0
    for step in range(1 + odd, freedom, 2):
        total, term = total + term, term * cosine**2 * step / (step + 1)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
