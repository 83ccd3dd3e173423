"""Writes a report as JSON, and as one page that has no script and fetches nothing."""

import json
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, tostring

from harness.cli.show.markup import tag
from harness.cli.show.page import POLICY
from harness.evals.attempts import TIMELINE
from harness.evals.folders import PAGE, REPORT, write_atomically
from harness.evals.plot import TONES, plot
from harness.evals.report import Report
from harness.evals.tables import OUTCOMES, Table, figure, notes, tables
from harness.evals.trials import Trial

_MARKS = dict(zip(OUTCOMES, "✓✗RLOB", strict=True))


def write_report(report: Report, out: Path) -> None:
    write_atomically(out / REPORT, json.dumps(report.to_json(), indent=1).encode())
    write_atomically(out / PAGE, page(report, out).encode())


def page(report: Report, out: Path) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Evaluation: {out.name}"),
        tag("style", (files(__package__) / "page.css").read_text("utf-8")),
    )
    keys = (
        tag(
            "li",
            tag(f"i mark round tone{index % TONES}", str(index + 1)),
            name,
            " ",
            tag("span", each.model * (each.model != name)),
        )
        for index, (name, each) in enumerate(report.configurations.items())
    )
    warnings = [tag("p", note) for note in notes(report)]
    legend = (tag("span", tag(f"i mark {name}", mark), name) for name, mark in _MARKS.items())
    body = tag(
        "body",
        tag("h1", f"Evaluation: {out.name}"),
        tag("section notes", *warnings) if warnings else None,
        tag("section", tag("h2", "Success against cost"), tag("div plot", plot(report), tag("ul", *keys))),
        tag("div tables", *map(_table, tables(report))),
        tag(
            "section",
            tag("h2", "Trials"),
            tag("p legend", "Each mark links to its timeline.", *legend),
            tag("div scroller", _trials(report, out)),
        ),
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", method="html")


def _table(table: Table) -> Element:
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in table.rows[0])))
    rows = (tag("tr", tag("th", name), *(tag("td", cell) for cell in rest)) for name, *rest in table.rows[1:])
    return tag(
        "section", tag("h2", table.title), tag("div scroller", tag("table", head, tag("tbody", *rows)))
    )


def _trials(report: Report, out: Path) -> Element:
    def mark(trial: Trial) -> Element:
        cost = f"{trial.tokens:,} tokens" if trial.cost is None else figure("cost", trial.cost)
        facts = f"{trial.outcome}, {cost}, {trial.turns} turns, {trial.seconds:.0f} s. {trial.reason:.300}"
        link = f"{trial.folder}/{TIMELINE}"
        target = {"href": quote(link)} if (out / link).exists() else {}
        return tag(f"a mark {trial.outcome}", _MARKS[trial.outcome], title=facts.strip(), **target)

    rows = []
    for task, trials in groupby(report.trials, lambda each: each.task):
        cells = (tag("td", *map(mark, own)) for _, own in groupby(trials, lambda each: each.configuration))
        rows.append(tag("tr", tag("th", task), *cells))
    head = tag("thead", tag("tr", tag("th", "task"), *(tag("th", name) for name in report.configurations)))
    return tag("table trials", head, tag("tbody", *rows))
