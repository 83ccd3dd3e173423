"""The results of one run, as the JSON that it prints. Tables and plots are made from this."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import asdict

from benchmarks.cost.billing import Total, bill
from benchmarks.cost.compare import DEFAULT, Bills, compare, pool
from benchmarks.cost.graphs import overlaps
from benchmarks.cost.replay import BLOCKING, POLLING, POLLING_NEWEST, UNREAL, UNREAL_ON_OPENAI, Loop, replay
from benchmarks.cost.sheets import SHEETS, Sheet
from benchmarks.cost.workload import Workload, WorkloadError
from harness import HarnessError, Settings

Json: TypeAlias = dict[str, Any]

NOTE = (
    "The model is scripted: it replays each workload's sizes and durations, and no provider was called. "
    "economy is lossy, and its effect on task success is unmeasured."
)
GRAPH_SHEET, OPENAI_SHEET = SHEETS[0], SHEETS[-1]


def measure(
    workloads: Mapping[str, Workload],
    graphs: Mapping[str, Workload],
    default: Settings = DEFAULT,
    done: Callable[[Workload], None] = lambda _: None,
) -> Json:
    bills, timings, compacting = {}, {}, []
    try:
        for name, workload in workloads.items():
            bills[name] = compare(workload, default)
            compacting.append(replay(workload, UNREAL_ON_OPENAI))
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
            "mechanisms": {sheet.name: each.mechanisms for sheet, each in by_sheet.items()},
            "if_left_open": {sheet.name: each.left_open for sheet, each in by_sheet.items()},
        }

    together = section(pooled)
    dollars = {
        sheet: {name: one["dollars"] for name, one in each.items()}
        for sheet, each in together["totals"].items()
    }
    changes = [
        f"{name}={value}" for name, value in asdict(default).items() if value != getattr(DEFAULT, name)
    ]
    own_limit = min(
        sum(bill(trace, OPENAI_SHEET, lifetime).dollars for trace in compacting)
        for lifetime in OPENAI_SHEET.write
    )
    return {
        "note": f"{NOTE} Here default has {', '.join(changes)}." if changes else NOTE,
        "pooled": dollars,
        **together,
        "workloads": {name: section(by_sheet) for name, by_sheet in bills.items()},
        "graphs": timings,
        "targets": _targets(dollars, together["if_left_open"], own_limit, timings),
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
    policies["default"] = bill(replay(graph, Loop(default), sheet), sheet, sheet.lifetime(default))
    return {
        "sheet": sheet.name,
        "independent_work": overlaps(graph),
        "critical_path": round(graph.critical_path, 3),
        "policies": {name: _figures(total) for name, total in policies.items()},
    }


def _targets(
    pooled: Mapping[str, Mapping[str, float]], left_open: Json, own_limit: float, graphs: Json
) -> list[Json]:
    """`own_limit` is what Unreal Agent's policy costs with its own limit on context for OpenAI's models."""
    targets = []

    def aim(target: str, on: str, ratio: float, most: float, if_left_open: float | None = None) -> None:
        verdict = {"ratio": ratio, "at_most": most, "met": ratio <= most, "if_left_open": if_left_open}
        targets.append({"target": target, "on": on, **verdict})

    def aim_cost(target: str, sheet: Sheet, policy: str, rival: float, most: float) -> None:
        ours = pooled[sheet.name][policy]
        aim(target, sheet.name, ours / rival, most, (ours + left_open[sheet.name][policy]) / rival)

    for target, policy, rival, most in (
        ("default / cheapest blocking loop", "default", "blocking", 1.0),
        ("default / Unreal Agent's policy at its best", "default", "unreal", 0.97),
        ("default / hindsight", "default", "hindsight", 1.06),
        ("economy / blocking loop, shorter lifetime", "economy", "blocking-{}", 0.5),
    ):
        for sheet in SHEETS:
            dollars = pooled[sheet.name]
            cheapest = dollars[_cheapest(dollars, rival.format(sheet.shortest))]
            aim_cost(target, sheet, policy, cheapest, most)
    aim_cost("default / Unreal Agent's, with its own compaction", OPENAI_SHEET, "default", own_limit, 0.97)
    delays = {
        name: graph["policies"]["default"]["seconds"] / graph["critical_path"]
        for name, graph in graphs.items()
        if graph["independent_work"]
    }
    if delays:
        worst = max(delays, key=delays.__getitem__)
        aim("default's wall time / critical path, worst graph", worst, delays[worst], 1.1)
    return targets
