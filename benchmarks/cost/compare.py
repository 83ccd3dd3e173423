"""Every policy's bill for one workload, and what each mechanism adds or saves."""

from collections.abc import Iterable, Mapping

from attrs import evolve, frozen

from benchmarks.cost import hindsight
from benchmarks.cost.billing import Total, Trace, bill
from benchmarks.cost.replay import BLOCKING, POLLING, UNREAL, Loop, replay
from benchmarks.cost.sheets import SHEETS, Sheet
from benchmarks.cost.workload import Workload
from harness import Settings

DEFAULT, ECONOMY = Settings(), Settings.preset("economy")
_WHOLE_RESULTS = evolve(ECONOMY, max_result_tokens=DEFAULT.max_result_tokens, keep_warm=False)


@frozen
class Bills:
    """Every policy's bill under one price sheet."""

    policies: Mapping[str, Total]
    mechanisms: Mapping[str, Mapping[str, float]]
    """Per policy, the dollars that each mechanism adds in turn to the blocking, short-lifetime baseline."""
    left_open: Mapping[str, float]
    """The dollars that a policy adds if the session is never closed."""


def compare(workload: Workload, default: Settings = DEFAULT) -> dict[Sheet, Bills]:
    loops = {"blocking": BLOCKING, "polling": POLLING, "unreal": UNREAL}
    rivals = {name: replay(workload, loop) for name, loop in loops.items()}
    compacted = replay(workload, Loop(_WHOLE_RESULTS))
    return {sheet: _bills(workload, sheet, default, rivals, compacted) for sheet in SHEETS}


def _bills(
    workload: Workload, sheet: Sheet, default: Settings, rivals: Mapping[str, Trace], compacted: Trace
) -> Bills:
    settings = {"default": default, "economy": ECONOMY}
    ours = {name: replay(workload, Loop(each), sheet) for name, each in settings.items()}
    lifetimes = {name: sheet.lifetime(each) for name, each in settings.items()}
    policies = {
        **{f"{name}-{ttl}": bill(trace, sheet, ttl) for name, trace in rivals.items() for ttl in sheet.write},
        **{name: bill(trace, sheet, lifetimes[name]) for name, trace in ours.items()},
        "hindsight": min(
            (hindsight.best(trace, sheet) for trace in (*rivals.values(), ours["default"])),
            key=lambda total: total.dollars,
        ),
    }

    def ladder(name: str, first: Mapping[str, Trace], last: str) -> dict[str, float]:
        """`first` are partial forms of the policy; `last` completes all but its cache mechanisms."""
        unrefreshed = ours[name].without("refresh")
        rungs = {
            **{mechanism: bill(trace, sheet, sheet.shortest) for mechanism, trace in first.items()},
            last: bill(unrefreshed, sheet, sheet.shortest),
            "cache lifetime": bill(unrefreshed, sheet, lifetimes[name]),
            "refreshes": policies[name],
        }
        below = [policies[f"blocking-{sheet.shortest}"], *rungs.values()]
        return {
            key: rung.dollars - low.dollars for (key, rung), low in zip(rungs.items(), below, strict=False)
        }

    waking = {"early wakes, placeholders and preamble": ours["default"].without("refresh", "heartbeat")}
    compacting = {"early wakes and heartbeats": ours["default"].without("refresh"), "compaction": compacted}
    return Bills(
        policies,
        {
            "default": ladder("default", waking, "heartbeats"),
            "economy": ladder("economy", compacting, "tighter results"),
        },
        {
            name: bill(trace.left_open(), sheet, lifetimes[name]).dollars - policies[name].dollars
            for name, trace in ours.items()
        },
    )


def pool(each: Iterable[Bills]) -> Bills:
    first, *_ = bills = list(each)
    return Bills(
        {name: Total.of(one.policies[name] for one in bills) for name in first.policies},
        {name: _summed([one.mechanisms[name] for one in bills]) for name in first.mechanisms},
        _summed([one.left_open for one in bills]),
    )


def _summed(dollars: list[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(one[name] for one in dollars) for name in dollars[0]}
