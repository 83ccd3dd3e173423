"""All that one run of the benchmark found, as the JSON that it prints. Tables and plots are made from this."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import asdict

from benchmarks.cost.billing import Total, bill
from benchmarks.cost.compare import Bills, compare, pool
from benchmarks.cost.graphs import overlaps
from benchmarks.cost.replay import BLOCKING, POLLING, UNREAL, Loop, replay
from benchmarks.cost.sheets import SHEETS, Sheet
from benchmarks.cost.workload import Workload, WorkloadError
from harness import HarnessError, Settings

Json: TypeAlias = dict[str, Any]

NOTE = (
    "The model is scripted: it replays each workload's sizes and durations, and no provider was called. "
    "economy is lossy, and its effect on task success is unmeasured."
)
GRAPH_SHEET = SHEETS[0]


def measure(
    workloads: Mapping[str, Workload], graphs: Mapping[str, Workload], done: Callable[[Workload], None]
) -> Json:
    bills, timings = {}, {}
    try:
        for name, workload in workloads.items():
            bills[name] = compare(workload)
            done(workload)
    except HarnessError as error:
        raise WorkloadError(f"{name!r} cannot be replayed: {error}") from error
    for name, graph in graphs.items():
        timings[name] = _graph(graph)
        done(graph)

    pooled = {sheet: pool(each[sheet] for each in bills.values()) for sheet in SHEETS}
    # The polling loop gets whichever lifetime suits it, and keeps it throughout.
    polling = {sheet: _cheapest(_dollars(each), "polling") for sheet, each in pooled.items()}

    def named(sheet: Sheet, each: Bills) -> Json:
        return {
            "polling" if name == polling[sheet] else name: _figures(total)
            for name, total in each.policies.items()
            if name == polling[sheet] or not name.startswith("polling")
        }

    totals = {sheet.name: named(sheet, each) for sheet, each in pooled.items()}
    dollars = {sheet: {name: one["dollars"] for name, one in each.items()} for sheet, each in totals.items()}
    return {
        "note": NOTE,
        "pooled": dollars,
        "totals": totals,
        "mechanisms": {sheet.name: dict(each.mechanisms) for sheet, each in pooled.items()},
        "if_left_open": {sheet.name: dict(each.left_open) for sheet, each in pooled.items()},
        "workloads": {
            name: {sheet.name: named(sheet, each) for sheet, each in by_sheet.items()}
            for name, by_sheet in bills.items()
        },
        "graphs": timings,
        "targets": _targets(dollars, timings),
    }


def _dollars(bills: Bills) -> dict[str, float]:
    return {name: total.dollars for name, total in bills.policies.items()}


def _cheapest(dollars: Mapping[str, float], family: str) -> str:
    return min((name for name in dollars if name.startswith(family)), key=dollars.__getitem__)


def _figures(total: Total) -> Json:
    return {
        "requests": total.requests,
        "tokens": asdict(total.usage),
        "dollars": total.dollars,
        "seconds": round(total.seconds, 3),
        "spent_on": dict(total.spent_on),
    }


def _graph(graph: Workload) -> Json:
    """The others get the lifetime that suits this graph best."""
    sheet, settings = GRAPH_SHEET, Settings()
    policies = {}
    for name, loop in {"blocking": BLOCKING, "polling": POLLING, "unreal": UNREAL}.items():
        trace = replay(graph, loop)
        policies[name] = min((bill(trace, sheet, each) for each in sheet.write), key=lambda one: one.dollars)
    policies["default"] = bill(replay(graph, Loop(settings), sheet), sheet, settings.cache_ttl)
    return {
        "sheet": sheet.name,
        "independent_work": overlaps(graph),
        "critical_path": round(graph.critical_path, 3),
        "policies": {name: _figures(total) for name, total in policies.items()},
    }


def _targets(pooled: Mapping[str, Mapping[str, float]], graphs: Json) -> list[Json]:
    targets = []

    def aim(target: str, on: str, ratio: float, most: float) -> None:
        targets.append({"target": target, "on": on, "ratio": ratio, "at_most": most, "met": ratio <= most})

    for target, policy, rival, most in (
        ("default / cheapest blocking loop", "default", "blocking", 1.0),
        ("default / Unreal Agent's policy at its best", "default", "unreal", 0.97),
        ("default / hindsight", "default", "hindsight", 1.06),
        ("economy / blocking loop, shorter lifetime", "economy", "blocking-{}", 0.5),
    ):
        for sheet in SHEETS:
            dollars = pooled[sheet.name]
            cheapest = dollars[_cheapest(dollars, rival.format(sheet.shortest))]
            aim(target, sheet.name, dollars[policy] / cheapest, most)
    delays = {
        name: graph["policies"]["default"]["seconds"] / graph["critical_path"]
        for name, graph in graphs.items()
        if graph["independent_work"]
    }
    if delays:
        worst = max(delays, key=delays.__getitem__)
        aim("default's wall time / critical path, worst graph", worst, delays[worst], 1.1)
    return targets
