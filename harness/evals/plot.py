"""Plots success against cost, as SVG."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from harness.cli.show.markup import tag
from harness.evals.intervals import Estimate
from harness.evals.report import Report
from harness.evals.tables import interval

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 62, 610, 14, 292
TONES = 6


def plot(report: Report) -> Element | None:
    """One point for each configuration, with both of its intervals. Tokens stand in for unknown prices."""
    scored = {name: each for name, each in report.configurations.items() if each.success}
    if not scored:
        return None
    measure = "cost" if all(each.cost for each in scored.values()) else "tokens"
    spent: dict[str, Estimate] = {name: getattr(each, measure) for name, each in scored.items()}
    most = max(min(each.high or each.mean, 3 * each.mean) for each in spent.values()) or 1
    step = _step(most)
    steps = math.ceil(most / step)

    def x(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * min(1, value / (step * steps))

    def y(share: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * share

    def axes() -> Iterator[Element]:
        for share in (0, 0.25, 0.5, 0.75, 1):
            yield _shape("line grid", x1=LEFT, x2=RIGHT, y1=y(share), y2=y(share))
            yield _shape("text end", f"{share:.0%}", x=LEFT - 8, y=y(share) + 4)
        places = max(0, -math.floor(math.log10(step)))
        for value in (step * index for index in range(steps + 1)):
            yield _shape("line grid", x1=x(value), x2=x(value), y1=TOP, y2=BOTTOM)
            yield _shape("text", f"{'$' * (measure == 'cost')}{value:,.{places}f}", x=x(value), y=BOTTOM + 18)
        label = "cost of a trial" if measure == "cost" else "tokens in a trial (prices are unknown)"
        yield _shape("text", label, x=(LEFT + RIGHT) / 2, y=HEIGHT - 6)
        yield tag("text", "success", transform=f"translate(12 {y(0.5)}) rotate(-90)")

    def marks(index: int, name: str) -> tuple[Element, Element]:
        success, cost = scored[name].success, spent[name]
        assert success
        (left, right), (low, high) = _ends(cost), _ends(success)
        bars = tag(
            group := f"g point tone{index % TONES}",
            _shape("line", x1=x(left), x2=x(right), y1=y(success.mean), y2=y(success.mean)),
            _shape("line", x1=x(cost.mean), x2=x(cost.mean), y1=y(low), y2=y(high)),
        )
        return bars, tag(
            group,
            tag("title", f"{name}: {interval('success', success)}, {interval(measure, cost)}"),
            _shape("circle", cx=x(cost.mean), cy=y(success.mean), r=9),
            _shape("text", str(index + 1), x=x(cost.mean), y=y(success.mean) + 4),
        )

    # The points are drawn last, so that no bar crosses a number.
    pairs = (marks(index, name) for index, name in enumerate(report.configurations) if name in scored)
    bars, points = zip(*pairs, strict=True)
    box = f"0 0 {WIDTH} {HEIGHT}"
    return tag(
        "svg", *axes(), *bars, *points, viewBox=box, role="img", aria_label=f"Success against {measure}"
    )


def _shape(name: str, text: str | None = None, /, **at: float) -> Element:
    return tag(name, text, **{key: f"{value:.1f}" for key, value in at.items()})


def _ends(estimate: Estimate) -> tuple[float, float]:
    if estimate.low is None or estimate.high is None:
        return estimate.mean, estimate.mean
    return estimate.low, estimate.high


def _step(most: float) -> float:
    """A round step that reaches `most` in at most six."""
    power: float = 10 ** math.floor(math.log10(most / 6))
    return next(power * factor for factor in (1, 2, 5, 10) if 6 * power * factor >= most)
