"""`harness cost`."""

import os
import sys
from itertools import chain
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from harness.cli.cost import report
from harness.cli.finding import short_id
from harness.cli.options import parse_settings, store_option
from harness.cli.terminal import complain, json_line, show
from harness.cost import pricing, shaping, sources
from harness.cost.estimate import Estimator
from harness.cost.survey import Survey
from harness.errors import InputError
from harness.protocols import Store
from harness.records.settings import Settings

REPLAYED = 5000

changes_option = click.option(
    "--set",
    "changes",
    metavar="NAME=VALUE",
    multiple=True,
    callback=parse_settings,
    help="Change a setting of the default policy.",
)


@click.command()
@click.argument("names", metavar="FILE|DIR|ID...", nargs=-1, required=True)
@click.option(
    "-m", "--model", metavar="PROVIDER/NAME", help="Replay on this model, instead of each log's own."
)
@changes_option
@click.option(
    "--replay",
    "budget",
    metavar="N",
    type=click.IntRange(min=0),
    default=REPLAYED,
    show_default=True,
    help="Past this many requests, replay only a sample. 0 replays nothing.",
)
@click.option(
    "--until-compaction", is_flag=True, help="Count only the main agent's requests before its first summary."
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as one JSON object.")
@store_option
def cost(
    names: tuple[str, ...],
    model: str | None,
    changes: dict[str, Any],
    budget: int,
    until_compaction: bool,
    as_json: bool,
    store: Store,
) -> None:
    """Show what logs cost, and estimate the same work under this harness's policies.

    It reads the logs of Claude Code (~/.claude/projects), Codex (~/.codex/sessions), Pi
    (~/.pi/agent/sessions) and this harness. Nothing leaves the machine, and the output holds no text from
    the logs.
    """
    estimator = Estimator(budget, pricing.named(model) if model else None, Settings(**changes))
    files = sources.Files.under(Path(name) for name in names if os.path.exists(name))
    sessions = [_whole_id(session=name, store=store) for name in names if not os.path.exists(name)]
    survey = Survey()
    with _progress() as progress:
        logs = chain(sources.stored(store, sessions, quotes=budget > 0), files.read(quotes=budget > 0))
        for name, whole in progress.track(logs, len(files.paths) + len(sessions), description="Reading"):
            log = shaping.until_compaction(whole) if until_compaction else whole
            survey.add(name, log)
            if budget:
                estimator.add(log)
        task = progress.add_task("Replaying", total=estimator.requests)
        estimate = estimator.finish(lambda requests: progress.advance(task, requests)) if budget else None
    for problem in files.problems:
        complain(problem)
    if not survey.logs:
        raise InputError("found no .jsonl log of Claude Code, Codex, Pi or harness there")
    results = survey.to_json(estimate, files.other)
    results["notes"] = list(report.notes(results, changes, replaying=budget > 0))
    show(json_line(results) if as_json else report.text(results))
    if files.problems:
        raise click.exceptions.Exit(1)


@short_id("session")
def _whole_id(session: str, store: Store) -> str:
    return session


def _progress() -> Progress:
    quiet = not (sys.stderr and sys.stderr.isatty())
    return Progress(console=Console(stderr=True), transient=True, disable=quiet)
