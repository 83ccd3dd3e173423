"""Sums up trials: each configuration's figures, and the paired differences between configurations."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, TypeAlias

from attrs import asdict, evolve, frozen

from harness.evals.intervals import LEVEL, Estimate, amount, share, share_difference
from harness.evals.trials import UNSCORED, Trial

MEASURES = ("success", "cost", "tokens", "turns", "seconds")
_Clusters: TypeAlias = Mapping[object, Sequence[Trial]]


@frozen(kw_only=True)
class Measures:
    """Figures for one trial, averaged over the tasks. Each is `None` if no trial was scored."""

    success: Estimate | None
    """The share of scored trials that passed."""
    cost: Estimate | None
    """In dollars. Also `None` if a model's prices are unknown."""
    tokens: Estimate | None
    turns: Estimate | None
    seconds: Estimate | None


@frozen(kw_only=True)
class Summary(Measures):
    """One configuration's figures. The counts of the six outcomes add up to `trials`."""

    model: str
    trials: int
    passed: int
    failed: int
    refused: int
    limit: int
    outage: int
    broken: int
    scored: int
    """The trials that the averages rest on: all but outages, and those of a task that is broken."""
    total_cost: float | None
    """In dollars, for all trials."""
    summaries: int
    maskings: int
    recalls: int


@frozen(kw_only=True)
class Difference(Measures):
    """`second` minus `first`, task by task. The intervals of a measure hold for all pairs together."""

    first: str
    second: str
    tasks: int
    """The number of tasks at which both have a scored trial."""


@frozen(kw_only=True)
class Report:
    """The results of an evaluation."""

    configurations: Mapping[str, Summary]
    differences: tuple[Difference, ...]
    """One for each pair of configurations."""
    trials: tuple[Trial, ...]
    sandboxed: bool
    """If false, the model could read the tests."""
    unproven: tuple[str, ...]
    """The tasks that have no solution, and whose verifier failed every answer. The fault may be its own."""

    @property
    def complete(self) -> bool:
        """Whether every trial was scored. If not, evaluating again retries the rest."""
        return all(each.scored == each.trials for each in self.configurations.values())

    def to_json(self) -> dict[str, Any]:
        """Return the report as `report.json` holds it."""
        differences = [asdict(each) for each in self.differences]
        for plain, difference in zip(differences, self.differences, strict=True):
            for name in MEASURES:
                if estimate := getattr(difference, name):
                    plain[name]["within_noise"] = estimate.within_noise
        return {
            "configurations": {name: asdict(each) for name, each in self.configurations.items()},
            "differences": differences,
            "trials": [asdict(each) for each in self.trials],
            "sandboxed": self.sandboxed,
            "unproven": list(self.unproven),
            "complete": self.complete,
        }


def report_of(
    trials: Iterable[Trial], models: Mapping[str, str], sandboxed: bool, unproven: Iterable[str] = ()
) -> Report:
    """`models` names each configuration's model, in the order of the report."""
    order = {name: index for index, name in enumerate(models)}
    every = sorted(trials, key=lambda each: (each.task, order[each.configuration], each.number))
    # Where nothing can pass, a limit or a refusal must not count against one configuration alone.
    broken = {t.task for t in every if t.outcome == "broken"} - {
        t.task for t in every if t.outcome == "passed"
    }
    one_task = len({each.task for each in every}) == 1
    clusters: dict[str, dict[object, list[Trial]]] = {name: defaultdict(list) for name in models}
    for each in every:
        if each.outcome not in UNSCORED and each.task not in broken:
            clusters[each.configuration][each.number if one_task else each.task].append(each)
    pairs = list(combinations(models, 2))
    level = 1 - (1 - LEVEL) / max(1, len(pairs))
    return Report(
        configurations={
            name: _summary(model, [each for each in every if each.configuration == name], clusters[name])
            for name, model in models.items()
        },
        differences=tuple(_difference(a, b, clusters[a], clusters[b], level) for a, b in pairs),
        trials=tuple(every),
        sandboxed=sandboxed,
        unproven=tuple(sorted(unproven)),
    )


def _means(clusters: _Clusters, measure: str) -> dict[object, float]:
    """Each cluster's mean. Empty if any value is unknown."""
    values = {
        key: [each.outcome == "passed" if measure == "success" else getattr(each, measure) for each in trials]
        for key, trials in clusters.items()
    }
    return {} if any(None in each for each in values.values()) else {k: fmean(v) for k, v in values.items()}


def _summary(model: str, trials: Sequence[Trial], clusters: _Clusters) -> Summary:
    outcomes, scored = Counter(each.outcome for each in trials), sum(map(len, clusters.values()))

    def estimate(measure: str) -> Estimate | None:
        if not (means := list(_means(clusters, measure).values())):
            return None
        found = share(means, scored) if measure == "success" else amount(means)
        return evolve(found, low=found.low and max(0.0, found.low))

    costs = [each.cost for each in trials]
    return Summary(
        **{measure: estimate(measure) for measure in MEASURES},
        model=model,
        trials=len(trials),
        passed=outcomes["passed"],
        failed=outcomes["failed"],
        refused=outcomes["refused"],
        limit=outcomes["limit"],
        outage=outcomes["outage"],
        broken=outcomes["broken"],
        scored=scored,
        total_cost=None if None in costs else sum(filter(None, costs)),
        summaries=sum(each.summaries for each in trials),
        maskings=sum(each.maskings for each in trials),
        recalls=sum(each.recalls for each in trials),
    )


def _difference(first: str, second: str, ours: _Clusters, theirs: _Clusters, level: float) -> Difference:
    def estimate(measure: str) -> Estimate | None:
        before, after = _means(ours, measure), _means(theirs, measure)
        if not (gaps := [after[key] - before[key] for key in before if key in after]):
            return None
        return (share_difference if measure == "success" else amount)(gaps, level)

    tasks = len({trials[0].task for key, trials in ours.items() if key in theirs})
    return Difference(**{name: estimate(name) for name in MEASURES}, first=first, second=second, tasks=tasks)
