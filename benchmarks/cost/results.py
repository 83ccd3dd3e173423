"""The results of one run, as the JSON that it prints. Tables and plots are made from this."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import asdict

from benchmarks.cost.compare import DEFAULT, Bills, compare, pool
from benchmarks.cost.graphs import overlaps
from benchmarks.cost.shares import LONG_STEPS, summary
from benchmarks.cost.sheets import SHEETS
from harness import HarnessError, Settings
from harness.cost.billing import Total, bill
from harness.cost.replay import BLOCKING, POLLING, POLLING_NEWEST, UNREAL, Loop, replay
from harness.cost.sheets import Sheet
from harness.cost.workload import Workload, WorkloadError

Json: TypeAlias = dict[str, Any]

NOTE = (
    "The model is scripted: it replays each workload's sizes and durations, and no provider was called. "
    "Recalls are charged, but the effect of a smaller context on task success is unmeasured."
)
GRAPH_SHEET = SHEETS[0]
COMPARED = ("default", "default-run", "economy", "hindsight", "compacting", "unreal", "polling")


def measure(
    workloads: Mapping[str, Workload],
    graphs: Mapping[str, Workload],
    default: Settings = DEFAULT,
    done: Callable[[Workload], None] = lambda _: None,
) -> Json:
    bills, timings = {}, {}
    try:
        for name, workload in workloads.items():
            bills[name] = compare(workload, default)
            done(workload)
        for name, graph in graphs.items():
            timings[name] = _graph(graph, default)
            done(graph)
    except (HarnessError, WorkloadError) as error:
        raise WorkloadError(f"{name!r} cannot be replayed: {error}") from error

    pooled = {sheet: pool(each[sheet] for each in bills.values()) for sheet in SHEETS}
    # The polling loop gets whichever lifetime suits it, and keeps it throughout.
    polling = {sheet: _cheapest(_dollars(each), "polling") for sheet, each in pooled.items()}

    def named(sheet: Sheet, each: Bills) -> Json:
        return {
            "polling" if name == polling[sheet] else name: _figures(total)
            for name, total in each.policies.items()
            if name == polling[sheet] or not name.startswith("polling")
        }

    def section(by_sheet: Mapping[Sheet, Bills]) -> Json:
        return {
            "totals": {sheet.name: named(sheet, each) for sheet, each in by_sheet.items()},
            "mechanisms": {sheet.name: {"default": each.mechanisms} for sheet, each in by_sheet.items()},
        }

    together = section(pooled)
    dollars = {
        sheet: {name: one["dollars"] for name, one in each.items()}
        for sheet, each in together["totals"].items()
    }
    changes = [
        f"{name}={value}" for name, value in asdict(default).items() if value != getattr(DEFAULT, name)
    ]
    each_dollars = [{sheet.name: _dollars(one) for sheet, one in each.items()} for each in bills.values()]
    steps = [len(workload.steps) for workload in workloads.values()]
    shares = {policy: summary(each_dollars, steps, policy) for policy in COMPARED}
    return {
        "note": f"{NOTE} Here default has {', '.join(changes)}." if changes else NOTE,
        "pooled": dollars,
        "shares": shares,
        **together,
        "workloads": {name: section(by_sheet) for name, by_sheet in bills.items()},
        "graphs": timings,
        "targets": _targets(shares, timings),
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


def _graph(graph: Workload, default: Settings) -> Json:
    """Give the other loops their best cache lifetime, and the polling loop its faster way to poll."""
    sheet, policies = GRAPH_SHEET, {}
    rivals = {"blocking": [BLOCKING], "polling": [POLLING, POLLING_NEWEST], "unreal": [UNREAL]}
    for name, loops in rivals.items():
        trace = min((replay(graph, loop) for loop in loops), key=lambda one: one.seconds)
        policies[name] = min((bill(trace, sheet, each) for each in sheet.write), key=lambda one: one.dollars)
    policies["default"] = bill(replay(graph, Loop(default), sheet), sheet)
    return {
        "sheet": sheet.name,
        "independent_work": overlaps(graph),
        "critical_path": round(graph.critical_path, 3),
        "policies": {name: _figures(total) for name, total in policies.items()},
    }


def _targets(shares: Json, graphs: Json) -> list[Json]:
    targets = []

    def aim(target: str, on: str, ratio: float | None, most: float) -> None:
        if ratio is not None:
            targets.append(
                {"target": target, "on": on, "ratio": ratio, "at_most": most, "met": ratio <= most}
            )

    for policy, most in (("default", 0.70), ("default-run", 0.74)):
        target = f"{policy} / cheapest blocking loop"
        aim(target, "the pool", shares[policy]["pool"], most)
        aim(target, "the median session", shares[policy]["median"], 0.92)
        aim(target, f"sessions of {LONG_STEPS} steps or more", shares[policy]["long"], 0.60)
    aim("default / cheapest blocking loop, the further aim", "the pool", shares["default"]["pool"], 0.60)
    delays = {
        name: graph["policies"]["default"]["seconds"] / graph["critical_path"]
        for name, graph in graphs.items()
    }
    if delays:
        worst = max(delays, key=delays.__getitem__)
        aim("default's wall time / critical path, worst graph", worst, delays[worst], 1.1)
    for name, graph in graphs.items():
        if not graph["independent_work"]:
            ours, blocking = (graph["policies"][each]["dollars"] for each in ("default", "blocking"))
            aim("default / cheapest blocking loop", name, ours / blocking, 1.1)
    return targets
