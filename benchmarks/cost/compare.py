"""Every policy's bill for one workload, and what each mechanism adds or saves."""

from collections.abc import Iterable, Mapping

from attrs import evolve, frozen

from benchmarks.cost import hindsight
from benchmarks.cost.billing import Total, Trace, bill
from benchmarks.cost.replay import BLOCKING, POLLING, UNREAL, Loop, replay
from benchmarks.cost.sheets import SHEETS, Sheet
from benchmarks.cost.workload import Workload
from harness import Settings


@frozen
class Bills:
    """Under one price sheet."""

    policies: Mapping[str, Total]
    mechanisms: Mapping[str, float]
    """The dollars that each adds to the one before, from the blocking loop with the shorter lifetime."""
    left_open: Mapping[str, float]
    """The dollars that a policy adds if the session is never closed."""


def compare(workload: Workload, sheets: Iterable[Sheet] = SHEETS) -> dict[Sheet, Bills]:
    others = [replay(workload, loop) for loop in (BLOCKING, POLLING, UNREAL)]
    return {sheet: _bills(workload, sheet, *others) for sheet in sheets}


def _bills(workload: Workload, sheet: Sheet, blocking: Trace, polling: Trace, unreal: Trace) -> Bills:
    def lifetime(settings: Settings) -> str:
        return settings.cache_ttl if settings.cache_ttl in sheet.write else sheet.shortest

    settings = {name: Settings.preset(name) for name in ("default", "economy")}
    ours = {name: replay(workload, Loop(each), sheet) for name, each in settings.items()}
    policies = {
        **{f"blocking-{each}": bill(blocking, sheet, each) for each in sheet.write},
        **{f"polling-{each}": bill(polling, sheet, each) for each in sheet.write},
        **{f"unreal-{each}": bill(unreal, sheet, each) for each in sheet.write},
        **{name: bill(trace, sheet, lifetime(settings[name])) for name, trace in ours.items()},
        "hindsight": min(
            (hindsight.best(trace, sheet) for trace in (blocking, polling, unreal, ours["default"])),
            key=lambda total: total.dollars,
        ),
    }

    unrefreshed = ours["default"].without_refreshes()
    unwatched = evolve(unrefreshed, requests=[s for s in unrefreshed.requests if s.purpose != "heartbeat"])
    whole_results = evolve(settings["economy"], max_result_tokens=settings["default"].max_result_tokens)
    compacted = replay(workload, Loop(whole_results), sheet)
    ladder = {
        "early wakes": bill(unwatched, sheet, sheet.shortest),
        "heartbeats": bill(unrefreshed, sheet, sheet.shortest),
        "cache lifetime": bill(unrefreshed, sheet, lifetime(settings["default"])),
        "refreshes": policies["default"],
        "economy's compaction and lifetime": bill(compacted, sheet, lifetime(whole_results)),
        "economy's tighter results": policies["economy"],
    }
    before = [policies[f"blocking-{sheet.shortest}"], *ladder.values()]
    return Bills(
        policies,
        {
            name: total.dollars - last.dollars
            for (name, total), last in zip(ladder.items(), before, strict=False)
        },
        {
            name: bill(trace.left_open(), sheet, lifetime(settings[name])).dollars - policies[name].dollars
            for name, trace in ours.items()
        },
    )


def pool(each: Iterable[Bills]) -> Bills:
    first, *_ = bills = list(each)
    return Bills(
        {name: Total.of(one.policies[name] for one in bills) for name in first.policies},
        {name: sum(one.mechanisms[name] for one in bills) for name in first.mechanisms},
        {name: sum(one.left_open[name] for one in bills) for name in first.left_open},
    )
