"""Checks a run's figures against the targets. A target with no figures is neither met nor missed."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import frozen

from benchmarks.overhead.bench import Rows
from benchmarks.overhead.resting import KILLED, TURNS
from benchmarks.overhead.subjects import FLOOR, LIBRARIES, OUR_COMMAND, OURS

_HOLDS: Mapping[str, Callable[[float, float], bool]] = {
    "at most": operator.le,
    "at least": operator.ge,
    "under": operator.lt,
}
Figure: TypeAlias = Callable[[Rows], float]


@frozen
class Target:
    measure: str
    what: str
    figure: Figure
    relation: str
    limit: float


def _ours(name: str) -> Figure:
    return lambda rows: rows[OURS][name]


def _against(name: str, *others: str, best: Callable[[list[float]], float] = min, us: str = OURS) -> Figure:
    return lambda rows: rows[us][name] / best([rows[other][name] for other in others])


def _growth(rows: Rows) -> float:
    """Return the growth exponent, net of the shortest log's time: 1 if linear, 2 if quadratic."""
    turns, seconds = rows[OURS]["turns"], rows[OURS]["seconds"]
    half, whole = ((seconds[at] - seconds[0]) / (turns[at] - turns[0]) for at in (-2, -1))
    return whole / half if min(half, whole) > 0 else math.nan


def _worst_ratio(workload: str) -> Figure:
    """A killed session does not rest, so it is shown and not judged."""
    return lambda rows: max(
        (row["ratio"] for name, row in rows.items() if name.startswith(workload) and KILLED not in name),
        default=math.nan,
    )


TARGETS = (
    Target("start", "Start, over the best library's", _against("seconds", *LIBRARIES), "at most", 0.5),
    Target("start", "Start, over the floor's", _against("seconds", FLOOR), "at most", 1.5),
    Target("turns", "CPU, over the best library's", _against("cpu", *LIBRARIES), "at most", 0.2),
    Target("turns", "CPU, over the floor's", _against("cpu", FLOOR), "at most", 1),
    Target(
        "turns",
        "Log, over the transcript",
        lambda rows: (rows[OURS]["disk_mb"] - rows[OURS]["snapshot_mb"]) / rows[OURS]["transcript_mb"],
        "at most",
        2,
    ),
    Target(
        "sessions",
        "Turns a second, over the best library's",
        _against("turns_a_second", *LIBRARIES, best=max),
        "at least",
        3,
    ),
    Target(
        "sessions", "Turns a second, over the floor's", _against("turns_a_second", FLOOR), "at least", 0.6
    ),
    Target("idle", "Memory, MB", _ours("memory_mb"), "under", 250),
    Target("idle", "CPU, % of a core", _ours("cpu_percent"), "under", 0.1),
    Target("shell", "Median, over Pi's", _against("median_ms", "Pi", us=OUR_COMMAND), "under", 1),
    Target("resume", "Seconds, for the whole log", lambda rows: rows[OURS]["seconds"][-1], "under", 2),
    Target("resume", "Time a turn, for the whole log over half of it", _growth, "at most", 1.3),
    *(Target("message", f"Long over short, with {each}", _worst_ratio(each), "at most", 2) for each in TURNS),
)


def judge(measure: str, rows: Rows) -> list[dict[str, Any]]:
    verdicts = []
    for target in TARGETS:
        if target.measure != measure:
            continue
        try:
            value = target.figure(rows)
        except KeyError:  # A peer was left out.
            value = math.nan
        known, holds = not math.isnan(value), _HOLDS[target.relation](value, target.limit)
        verdicts.append(
            {
                "measure": target.measure,
                "what": target.what,
                "target": f"{target.relation} {target.limit:g}",
                "value": value if known else None,
                "verdict": "not measured" if not known else "met" if holds else "missed",
            }
        )
    return verdicts
