"""A run as Markdown, for the terminal and for the docs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import click

from benchmarks.overhead.measures import MEASURES

Results: TypeAlias = dict[str, Any]
"""The results, as `--json` prints them."""


def cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int() | float() if isinstance(value, int) or value >= 100:
            return f"{value:,.0f}"
        case float():
            return f"{value:.{1 if value >= 10 else 2 if value >= 1 else 3}f}"
    return str(value)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(headings), *([cell(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def title(results: Results, name: str) -> str:
    return MEASURES[name].title.format(**results["sizes"])


def figures(results: Results, name: str) -> str:
    columns = MEASURES[name].columns

    def lines() -> Iterator[Sequence[object]]:
        for subject, row in results["measures"][name].items():
            values = [row[column] for column in columns]
            series = zip(*values, strict=True) if isinstance(values[0], list) else [values]
            yield from ([subject, *each] for each in series)

    return table([title(results, name), *columns.values()], lines())


def profile(results: Results, name: str) -> str:
    found = results["profiles"][name]
    shares = ", ".join(
        f"{package} {own / found['seconds']:.0%}" for package, own in found["packages"].items()
    )
    rows = ([f"`{each['function']}`", each["calls"], each["seconds"]] for each in found["functions"])
    head = (
        f"{title(results, name)}: the main thread of `{found['subject']}` under cProfile, imports included."
    )
    return f"{head} Of {found['seconds']:.2f} s: {shares}.\n\n{table(['Function', 'Calls', 'Own s'], rows)}"


def targets(results: Results, earlier: Sequence[Sequence[str]] = ()) -> str:
    """The table of targets. A measure that this run left out keeps its rows from `earlier`."""
    rows: list[Sequence[object]] = []
    for name in MEASURES:
        if name not in results["measures"]:
            rows += (row for row in earlier if row[0] == title(results, name))
        for each in results["targets"]:
            if each["measure"] == name:
                rows.append([title(results, name), *map(each.get, ("what", "target", "value", "verdict"))])
    return table(["Measure", "Figure", "Target", "Measured", "Verdict"], rows)


def conditions(results: Results, measure: str = "") -> str:
    failures = (each.splitlines()[0] for each in results["failures"] if each.startswith(measure))
    return f"Measured on {results['machine']}." + "".join(f" Not measured, in {each}." for each in failures)


def peers(results: Results) -> str:
    pins = ", ".join(dict.fromkeys(f"`{pin}`" for pins in results["peers"].values() for pin in pins))
    return f"Peers: {pins or 'none'}."


def text(results: Results) -> str:
    parts = [figures(results, name) for name in results["measures"]]
    parts += [profile(results, name) for name in results["profiles"]]
    parts += [targets(results)] if results["targets"] else []
    return "\n\n".join([*parts, f"{conditions(results)} {peers(results)}"])


def sections(results: Results, page: str) -> dict[str, str]:
    """The parts of `page` that this run replaces. Profiles are only printed."""
    summary = _marked(page, "targets")[1].splitlines()
    earlier = [[cell.strip() for cell in line.split("|")[1:-1]] for line in summary if line.startswith("|")]
    parts = {name: f"{figures(results, name)}\n\n{conditions(results, name)}" for name in results["measures"]}
    return (
        parts
        | {"targets": targets(results, earlier)}
        | ({"peers": peers(results)} if results["peers"] else {})
    )


def filled(page: str, parts: dict[str, str]) -> str:
    for name, part in parts.items():
        start, end = _marked(page, name).span(1)
        page = f"{page[:start]}\n\n{part}\n\n{page[end:]}"
    return page


def _marked(page: str, name: str) -> re.Match[str]:
    start, end = f"<!-- overhead:{name} -->", f"<!-- /overhead:{name} -->"
    if not (found := re.search(f"{start}(.*?){end}", page, re.DOTALL)):
        raise click.ClickException(f"the page lacks the markers {start} and {end}")
    return found
