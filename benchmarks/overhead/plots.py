"""A run as SVG plots."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.overhead.bench import Rows
from benchmarks.overhead.measures import MEASURES
from benchmarks.overhead.report import Results, cell, title
from benchmarks.overhead.subjects import FLOOR, LEAN_FLOOR, OUR_COMMAND, OURS

BLUE, GREY, ORANGE = "#0072b2", "#8c8c8c", "#e69f00"
COLOURS = {OURS: BLUE, OUR_COMMAND: BLUE, FLOOR: GREY, LEAN_FLOOR: "#c4c4c4"}
PEER_LINES = {"openai-agents": "#009e73", "LangGraph": "#cc79a7"}
SMOOTHED_OVER = 11


def _bars(axes: Axes, name: str, rows: Rows, figure: str) -> None:
    values = [row[figure] for row in rows.values()]
    bars = axes.barh(list(rows), values, color=[COLOURS.get(subject, ORANGE) for subject in rows])
    axes.bar_label(bars, [cell(value) for value in values], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel(MEASURES[name].columns[figure])


def _lines(axes: Axes, series: dict[str, tuple[list[float], list[float]]], marker: str = "") -> None:
    for subject, (across, up) in series.items():
        axes.plot(across, up, marker=marker, label=subject, color=(COLOURS | PEER_LINES).get(subject, ORANGE))
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _turns(axes: Axes, rows: Rows) -> None:
    def smoothed(values: list[float]) -> tuple[list[float], list[float]]:
        places, half = range(len(values)), SMOOTHED_OVER // 2
        return [at + 1 for at in places], [
            statistics.median(values[max(0, at - half) : at + half + 1]) for at in places
        ]

    _lines(axes, {subject: smoothed(row["turn_cpu_ms"]) for subject, row in rows.items()})
    axes.set(xlabel="Turn", ylabel=f"CPU ms a turn, median of {SMOOTHED_OVER}")


def _resume(axes: Axes, rows: Rows) -> None:
    _lines(axes, {subject: (row["turns"], row["seconds"]) for subject, row in rows.items()}, marker="o")
    axes.set(xlabel="Turns in the log", ylabel="Seconds")


PLOTS: dict[str, Callable[[Axes, Rows], None]] = {
    "start": lambda axes, rows: _bars(axes, "start", rows, "seconds"),
    "turns": _turns,
    "sessions": lambda axes, rows: _bars(axes, "sessions", rows, "turns_a_second"),
    "shell": lambda axes, rows: _bars(axes, "shell", rows, "median_ms"),
    "resume": _resume,
}


def draw(results: Results, folder: Path) -> Iterator[tuple[str, Path]]:
    """Yields each measure that has a plot, and its file."""
    folder.mkdir(exist_ok=True)
    for name, rows in results["measures"].items():
        if rows and name in PLOTS:
            figure = Figure(figsize=(7.5, 3.2), layout="constrained")
            axes = figure.subplots()
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_title(title(results, name), loc="left")
            PLOTS[name](axes, rows)
            with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
                figure.savefig(path := folder / f"overhead-{name}.svg", metadata={"Date": None})
            yield name, path
