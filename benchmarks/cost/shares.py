"""A policy's bill as a share of a baseline's: over the pool, with its uncertainty, and session by session."""

import random
from collections.abc import Mapping, Sequence
from statistics import fmean, median, quantiles
from typing import TypeAlias

Dollars: TypeAlias = Mapping[str, Mapping[str, float]]
"""One workload's bills, by price sheet and policy."""

RESAMPLES = 1000
LONG_STEPS = 150


def share(workloads: Sequence[Dollars], policy: str, baseline: str = "blocking") -> float:
    """The mean over the sheets of the pooled bills' ratio. A family's name stands for its cheapest."""

    def cheapest(sheet: str, family: str) -> float:
        names = workloads[0][sheet]
        members = [family] if family in names else [name for name in names if name.startswith(f"{family}-")]
        return min(sum(each[sheet][name] for each in workloads) for name in members)

    return fmean(cheapest(sheet, policy) / cheapest(sheet, baseline) for sheet in workloads[0])


def summary(workloads: Sequence[Dollars], steps: Sequence[int], policy: str) -> dict[str, float | None]:
    """`low` and `high` bound a 95% interval, from resampling whole workloads."""
    rng = random.Random(0)
    resampled = [share(rng.choices(workloads, k=len(workloads)), policy) for _ in range(RESAMPLES)]
    low, *_, high = quantiles(resampled, n=40)
    each = [share([one], policy) for one in workloads]
    long = [one for one, count in zip(workloads, steps, strict=True) if count >= LONG_STEPS]
    return {
        "pool": share(workloads, policy),
        "low": low,
        "high": high,
        "median": median(each),
        "worst": max(each),
        "long": share(long, policy) if long else None,
        "of_compacting": share(workloads, policy, "compacting"),
    }
