"""`python -m benchmarks cost`."""

import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click
import trio
from rich.console import Console
from rich.progress import Progress

from benchmarks.cost import tables
from benchmarks.cost.generate import SEED, generate
from benchmarks.cost.graphs import graphs
from benchmarks.cost.results import Json, measure
from harness import HarnessError, Settings
from harness.cli.cost import changes_option
from harness.cost import shaping, workload
from harness.cost.readers import read_session
from harness.cost.sources import Files
from harness.stores import open_store
from harness.util.connections import Shared
from harness.util.exceptions import ungrouped

HEADINGS = {
    "shares": "Bills as a share of the cheapest blocking loop's, as the mean of the price sheets.",
    "pooled": "All workloads pooled. Share is of the first row's cost.",
    "mechanisms": "What each mechanism adds to those above it, as a share of the first blocking loop's cost.",
    "extras": "Requests that do no work of their own.",
    "workloads": "Each workload. --json has every figure for every price sheet.",
    "graphs": "Task graphs. Time is a multiple of the critical path.",
    "targets": "Targets.",
}


@click.command()
@click.option(
    "--workloads", "source", metavar="DIR", type=Path, help="A directory of workloads, or one file."
)
@click.option(
    "--logs",
    metavar="DIR",
    type=click.Path(exists=True, path_type=Path),
    help="Make the workloads from these logs, each as far as its first compaction.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as JSON.")
@changes_option
@click.option(
    "--seed", default=SEED, show_default=True, help="Random seed for the built-in workloads and graphs."
)
@click.option("--export", "session", metavar="ID", help="Print a stored session as a workload, and exit.")
@click.option("--store", metavar="DIR|URL", help="The store that has the session to export.")
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, writable=True, path_type=Path),
    help="Rewrite the tables in this Markdown file, and the plots in ../images/.",
)
def command(
    source: Path | None,
    logs: Path | None,
    as_json: bool,
    changes: dict[str, Any],
    seed: int,
    session: str | None,
    store: str | None,
    page: Path | None,
) -> None:
    """Replay workloads under each policy, and bill them. By default, they are generated."""
    if session is None and store is not None:
        raise click.UsageError("--store goes with --export")
    if session is not None and (source or page or changes):
        raise click.UsageError("--export goes with none of --workloads, --set and --page")
    if logs and (source or session):
        raise click.UsageError("--logs goes with neither --workloads nor --export")
    if page and changes:
        raise click.UsageError("--page publishes the defaults, so it does not go with --set")
    try:
        if session is not None:
            return click.echo(workload.dumps(trio.run(_export, store, session)))
        default = Settings(**changes)
        results = _measure(_workloads(source, logs, seed), graphs(seed), default)
    except (workload.WorkloadError, HarnessError) as error:
        raise click.ClickException(str(error)) from error
    made = tables.tables(results)
    report = "\n\n".join([results["note"], *(f"{text}\n\n{made[name]}" for name, text in HEADINGS.items())])
    click.echo(json.dumps(results) if as_json else report)
    return _publish(results, page, "recorded" if source or logs else "generated") if page else None


async def _export(location: str | None, session: str) -> workload.Workload:
    with ungrouped():
        async with AsyncExitStack() as stack:
            log = await read_session(await Shared(open_store(location)).enter(stack), session)
    return shaping.whole(log, f"session {session}")


def _workloads(source: Path | None, logs: Path | None, seed: int) -> dict[str, workload.Workload]:
    if not logs:
        return workload.load(source) if source else generate(seed)
    files = Files.under([logs])
    found = {
        Path(name).relative_to(logs if logs.is_dir() else logs.parent).with_suffix("").as_posix(): (
            shaping.whole(shaping.until_compaction(log), name)
        )
        for name, log in files.read(quotes=True)
        if not all(entry.subagent for entry in log.entries)
    }
    if files.problems or not found:
        raise workload.WorkloadError(files.problems[0] if files.problems else f"{str(logs)!r} holds no log")
    return dict(sorted(found.items()))


def _measure(
    workloads: dict[str, workload.Workload], shapes: dict[str, workload.Workload], default: Settings
) -> Json:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        steps = sum(len(each.steps) for each in (*workloads.values(), *shapes.values()))
        task = progress.add_task("Replaying", total=steps)
        return measure(workloads, shapes, default, lambda done: progress.advance(task, len(done.steps)))


def _publish(results: Json, page: Path, label: str) -> None:
    from benchmarks.cost import plots

    page.write_text(tables.rewrite(page.read_text("utf-8"), results, label), "utf-8")
    plots.draw(results, page.absolute().parent.parent / "images", label)
