"""Every policy's bill for one workload, and what each mechanism adds or saves."""

from collections.abc import Iterable, Mapping

from attrs import evolve, frozen

from benchmarks.cost import hindsight
from benchmarks.cost.sheets import SHEETS
from harness import Settings
from harness.cost.billing import Total, Trace, bill
from harness.cost.replay import BLOCKING, COMPACTING, POLLING, UNREAL, Loop, replay
from harness.cost.sheets import Sheet
from harness.cost.workload import Workload

DEFAULT, ECONOMY = Settings(), Settings.preset("economy")
_NEVER = 10**9


@frozen
class Bills:
    """Every policy's bill under one price sheet."""

    policies: Mapping[str, Total]
    mechanisms: Mapping[str, float]
    """The dollars that each mechanism of `default` adds in turn to the blocking, short-lifetime baseline."""


def compare(workload: Workload, default: Settings = DEFAULT) -> dict[Sheet, Bills]:
    loops = {"blocking": BLOCKING, "compacting": COMPACTING, "polling": POLLING, "unreal": UNREAL}
    rivals = {name: replay(workload, loop) for name, loop in loops.items()}
    waking = replay(
        workload, Loop(evolve(BLOCKING.settings, heartbeat=default.heartbeat, grace=default.grace))
    )
    return {sheet: _bills(workload, sheet, default, rivals, waking) for sheet in SHEETS}


def _bills(
    workload: Workload, sheet: Sheet, default: Settings, rivals: Mapping[str, Trace], waking: Trace
) -> Bills:
    loops = {
        "default": Loop(default, ending="never closed"),
        "default-run": Loop(default, ending="closed at each rest"),
        "economy": Loop(ECONOMY, ending="never closed"),
    }
    ours = {name: replay(workload, loop, sheet) for name, loop in loops.items()}
    policies = {
        **{f"{name}-{ttl}": bill(trace, sheet, ttl) for name, trace in rivals.items() for ttl in sheet.write},
        **{name: bill(trace, sheet) for name, trace in ours.items()},
        "hindsight": hindsight.best(ours["default"], sheet),
    }
    unmasked = Loop(evolve(default, keep_turns=_NEVER, keep_warm=False, cache_ttl="5m"))
    rungs = {
        "early wakes, heartbeats and preamble": bill(waking, sheet),
        "summaries, with their recalls": bill(replay(workload, unmasked, sheet), sheet),
        "masking, with its recalls": bill(ours["default-run"].without("refresh"), sheet, sheet.shortest),
        "cache lifetime, and refreshes while calls run": policies["default-run"],
        "staying open, with refreshes at rest": policies["default"],
    }
    below = [policies[f"blocking-{sheet.shortest}"], *rungs.values()]
    added = {key: rung.dollars - low.dollars for (key, rung), low in zip(rungs.items(), below, strict=False)}
    return Bills(policies, added)


def pool(each: Iterable[Bills]) -> Bills:
    first, *_ = bills = list(each)
    return Bills(
        {name: Total.of(one.policies[name] for one in bills) for name in first.policies},
        _summed([one.mechanisms for one in bills]),
    )


def _summed(dollars: list[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(one[name] for one in dollars) for name in dollars[0]}
