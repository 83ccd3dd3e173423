"""A report in words and tables, as both the terminal and the page show it."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from attrs import frozen

from harness.evals.intervals import Estimate
from harness.evals.report import MEASURES, Report
from harness.evals.trials import UNSCORED, Outcome

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_MOST_REASONS = 8


@frozen
class Table:
    title: str
    rows: list[list[str]]
    """The first row and the first column are headings."""


def figure(measure: str, value: float, sign: str = "") -> str:
    match measure:
        case "success":
            return f"{100 * value:{sign}.0f}{'' if sign else '%'}"
        case "cost":
            return f"{'-' if value < 0 else sign}${abs(value):,.{2 if abs(value) >= 10 else 4}f}"
        case "tokens":
            return f"{value:{sign},.0f}"
        case _:
            return f"{value:{sign},.1f}"


def interval(measure: str, estimate: Estimate | None, sign: str = "") -> str:
    if not estimate:
        return "unknown"
    mean = figure(measure, estimate.mean, sign) + " points" * bool(sign and measure == "success")
    if estimate.low is None or estimate.high is None:
        return mean
    return f"{mean} ({figure(measure, estimate.low, sign)} to {figure(measure, estimate.high, sign)})"


def tables(report: Report) -> Iterator[Table]:
    names, summaries = list(report.configurations), report.configurations.values()
    rows = [[measure, *(interval(measure, getattr(s, measure)) for s in summaries)] for measure in MEASURES]
    yield Table("For one trial, with 95% intervals", [["", *names], *rows])

    for each in report.differences:
        rows = [
            [measure, interval(measure, found, "+"), _verdict(found, each.second)]
            for measure in MEASURES
            if (found := getattr(each, measure))
        ]
        title = f"{each.second} minus {each.first}, paired over {_count(each.tasks, 'task')}"
        yield Table(title, [["", "difference", ""], *rows])

    counted = ("trials", *OUTCOMES, "summaries", "maskings", "recalls")
    rows = [[name, *(f"{getattr(s, name):,}" for s in summaries)] for name in counted]
    spent = ("unknown" if s.total_cost is None else figure("cost", s.total_cost) for s in summaries)
    yield Table("In all", [["", *names], *rows, ["cost", *spent]])


def notes(report: Report) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if not report.sandboxed:
        yield "The sandbox was off, so the model could read and change the tests."
    if len({each.task for each in report.trials}) == 1:
        yield "There is one task, so the intervals are over its repeats, and say nothing of other tasks."
    if report.unproven:
        count = _count(len(report.unproven), "task")
        yield f"No trial passed {count} without a solution, so check that the verifier can pass:"
        reasons = {t.task: t.reason for t in report.trials if t.outcome == "failed"}
        yield from (f"- {task}: {reasons[task]:.300}" for task in report.unproven[:_MOST_REASONS])
    if not report.complete:
        left = sum(each.trials - each.scored for each in report.configurations.values())
        yield f"The averages leave out {_count(left, 'trial')}. Evaluate again to retry these:"
    causes = Counter(
        f"{t.outcome}, {t.task if t.outcome == 'broken' else t.configuration}: {t.reason:.300}"
        for t in report.trials
        if t.outcome in UNSCORED
    )
    for cause, times in causes.most_common(_MOST_REASONS):
        yield f"- {cause} ({_count(times, 'trial')})"


def _verdict(difference: Estimate, second: str) -> str:
    if difference.within_noise:
        return "within the noise"
    return f"{'higher' if difference.mean > 0 else 'lower'} with {second}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
