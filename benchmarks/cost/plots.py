"""Plots the results as SVG files. The same results give the same bytes."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cost.results import Json
from benchmarks.cost.tables import baseline

COLOURS = {
    "blocking": "#9aa0a6",
    "compacting": "#6b7177",
    "polling": "#d9a441",
    "unreal": "#c46a5a",
    "default": "#1f6fb2",
    "economy": "#a9cbe8",
    "hindsight": "#4d9a6a",
}
STYLE = {
    "svg.hashsalt": "cost",
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def draw(results: Json, folder: Path, label: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        for name, figure in ((f"cost-{label}", _pooled(results)), ("cost-graphs", _graphs(results))):
            figure.savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})


def _pooled(results: Json) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    figure.supxlabel("Pooled cost, as a share of the first row's (scripted model)", fontsize=9)
    panels = figure.subplots(1, len(results["pooled"]), squeeze=False)[0]
    for axes, (sheet, dollars) in zip(panels, results["pooled"].items(), strict=True):
        names = list(dollars)
        bars = axes.barh(
            names,
            [dollars[name] / dollars[baseline(dollars)] for name in names],
            color=[COLOURS[name.partition("-")[0]] for name in names],
        )
        axes.bar_label(bars, fmt="%.3f", padding=2)
        axes.set_title(sheet)
        axes.margins(x=0.22)
        axes.invert_yaxis()
    return figure


def _graphs(results: Json) -> Figure:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    time, cost = figure.subplots(1, 2, sharey=True)
    graphs = results["graphs"]
    for at, policy in enumerate(("blocking", "polling", "unreal", "default")):
        rows = [row + (at - 1.5) / 5 for row in range(len(graphs))]
        delays = [graph["policies"][policy]["seconds"] / graph["critical_path"] for graph in graphs.values()]
        time.barh(rows, delays, 0.2, color=COLOURS[policy], label=policy)
        cost.barh(
            rows, [g["policies"][policy]["dollars"] for g in graphs.values()], 0.2, color=COLOURS[policy]
        )
    time.axvline(1, color="black", linewidth=0.8)
    time.set_yticks(range(len(graphs)), list(graphs))
    time.set_xlabel("Wall time / critical path")
    time.invert_yaxis()
    cost.set_xlabel(f"Dollars on {next(iter(graphs.values()))['sheet']}")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
