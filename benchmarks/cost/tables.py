"""The results as Markdown tables, for the terminal and the docs alike."""

import re
from collections.abc import Iterable, Sequence

from benchmarks.cost.results import Json

KINDS = {
    "input": "Input",
    "cached": "Cached",
    "cache_write": "Written",
    "output": "Output",
    "reasoning": "Reasoning",
}
EXTRAS = ("early wake", "heartbeat", "poll", "summary", "recall", "refresh", "wasted refresh")


def tables(results: Json) -> dict[str, str]:
    """Return the tables, keyed by the name of their marker in the docs."""
    return {
        "targets": _targets(results),
        "shares": _shares(results),
        "pooled": "\n\n".join(_pooled(sheet, totals) for sheet, totals in results["totals"].items()),
        "mechanisms": _mechanisms(results),
        "extras": _extras(results),
        "graphs": _graphs(results),
        "workloads": _workloads(results),
    }


def rewrite(page: str, results: Json, label: str) -> str:
    """Replace the text between each `<!-- LABEL:NAME -->` and the next `<!-- end -->`."""
    made = tables(results)
    pattern = rf"(<!-- {label}:({'|'.join(made)}) -->).*?(<!-- end -->)"
    return re.sub(pattern, lambda found: f"{found[1]}\n{made[found[2]]}\n{found[3]}", page, flags=re.DOTALL)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The first `labels` columns are text, and the rest are figures."""
    cells = [[re.sub(r"[^\w ,.:;/$%+'()*-]", "?", cell) for cell in row] for row in (head, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + "-:"[at >= labels] for at, width in enumerate(widths)])
    lines = (
        [cell.ljust(widths[at]) if at < labels else cell.rjust(widths[at]) for at, cell in enumerate(row)]
        for row in cells
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def baseline(dollars: Json) -> str:
    """The blocking loop with the shorter lifetime."""
    return next(iter(dollars))


def _targets(results: Json) -> str:
    rows = (
        [
            each["target"],
            each["on"],
            f"{each['at_most']:.2f}",
            f"{each['ratio']:.3f}",
            "met" if each["met"] else "**missed**",
        ]
        for each in results["targets"]
    )
    return _table(["Target", "On", "At most", "Measured", "Result"], rows, labels=2)


def _row(label: str, figures: Json, base: Json) -> list[str]:
    return [
        label,
        f"{figures['requests']:,}",
        *(f"{figures['tokens'][kind]:,}" for kind in KINDS),
        f"{figures['dollars']:.2f}",
        f"{figures['dollars'] / base['dollars']:.3f}",
        f"{figures['seconds'] / 3600:.2f}",
    ]


_COLUMNS = ["Requests", *KINDS.values(), "$", "Share", "Hours"]


def _pooled(sheet: str, totals: Json) -> str:
    base = totals[baseline(totals)]
    return _table([sheet, *_COLUMNS], (_row(name, each, base) for name, each in totals.items()))


def _shares(results: Json) -> str:
    rows = (
        [
            name,
            f"{each['pool']:.3f}",
            f"{each['low']:.2f} to {each['high']:.2f}",
            *(
                "" if each[key] is None else f"{each[key]:.2f}"
                for key in ("median", "worst", "long", "of_compacting")
            ),
        ]
        for name, each in results["shares"].items()
    )
    head = ["Policy", "Pool", "95% interval", "Median session", "Worst", "150+ steps", "Pool / compacting"]
    return _table(head, rows)


def _mechanisms(results: Json) -> str:
    columns = []
    for sheet, dollars in results["pooled"].items():
        steps = results["mechanisms"][sheet]["default"]
        added = {**steps, "in all": sum(steps.values())}
        columns.append({name: f"{each / dollars[baseline(dollars)]:+z.1%}" for name, each in added.items()})
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    return _table(["Mechanism", *results["pooled"]], rows)


def _extras(results: Json) -> str:
    sheet, totals = next(iter(results["totals"].items()))
    rows = (
        [name, *(f"{each['spent_on'].get(kind, 0):.2f}" for kind in EXTRAS)] for name, each in totals.items()
    )
    return _table([f"$ on {sheet}", *(kind.capitalize() for kind in EXTRAS)], rows)


def _graphs(results: Json) -> str:
    names = ["blocking", "polling", "unreal", "default"]
    rows = (
        [
            name,
            f"{graph['critical_path']:,.0f}",
            *(f"{graph['policies'][each]['seconds'] / graph['critical_path']:.2f}" for each in names),
            *(f"{graph['policies'][each]['dollars']:.2f}" for each in names),
        ]
        for name, graph in results["graphs"].items()
    )
    return _table(
        ["Graph", "Critical path, s", *(f"Time: {n}" for n in names), *(f"$: {n}" for n in names)], rows
    )


def _workloads(results: Json) -> str:
    sheet, dollars = next(iter(results["pooled"].items()))
    policies = [name for name in dollars if name.startswith(("blocking", "default", "economy"))]
    rows = (
        [name, *(f"{each['totals'][sheet][policy]['dollars']:.2f}" for policy in policies)]
        for name, each in results["workloads"].items()
    )
    return _table([f"$ on {sheet}", *policies], rows)
