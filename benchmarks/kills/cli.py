"""`python -m benchmarks kills`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from shutil import rmtree
from typing import Any

import click

from benchmarks.kills.subjects import SUBJECTS
from benchmarks.overhead.install import CACHE

COUNTS = {
    "Kills": "kills",
    "Harmful kills": "harmful_kills",
    "Commands": "commands",
    "Ran more than once": "repeated",
    "Never ran": "never_ran",
    "Results lost": "results_lost",
    "Results doubled": "results_doubled",
}
Report = Mapping[str, Any]


def measure(name: str, out: Path, options: list[str], cache: Path, warm: bool) -> Report:
    """Run `harness crashes` on one subject, unless `out` has its report for the same options."""
    subject, saved = SUBJECTS[name], out / f"{name}.json"
    command = subject.prepare(cache)
    method = {"options": options, "warm": warm}
    if not saved.exists() or json.loads(saved.read_bytes())["method"] != method:
        click.echo(f"Killing {name}", err=True)
        rmtree(sessions := out / f"{name}.sessions", ignore_errors=True)
        check = [sys.executable, "-m", "harness", "crashes", "--json", "--out", str(sessions), *options]
        with subject.warmed(command) if warm else nullcontext(command) as command:
            printed = subprocess.run([*check, *command], stdout=subprocess.PIPE).stdout
        if not printed:
            raise click.ClickException(f"the check of {name} failed")
        saved.write_text(json.dumps({"method": method, **json.loads(printed)}))
    report: Report = json.loads(saved.read_bytes())
    return report


def tables(reports: Mapping[str, Report]) -> Iterator[str]:
    """Yield the lines of two Markdown tables: the harm, and the kills that did it."""
    totals, kinds = {}, {}
    for title, report in reports.items():
        totals[title] = {heading: report[key] for heading, key in COUNTS.items()}
        totals[title]["Sessions unfinished"] = f"{len(report['unfinished'])} of {report['sessions']}"
        kinds[title] = {
            kind.capitalize(): f"{tally['harmful']} of {tally['kills']}"
            for kind, tally in (report["moments"] | report["targets"]).items()
        }
    for corner, rows in ("Subject", totals), ("Harmful kills", kinds):
        headings = next(iter(rows.values()))
        yield f"| {corner} | {' | '.join(headings)} |"
        yield "|---|" + "--:|" * len(headings)
        yield from (f"| {title} | {' | '.join(map(str, row.values()))} |" for title, row in rows.items())
        yield ""
    for title, report in reports.items():
        yield from (f"{title}: {reason}" for reason in report["unfinished"])
        if report["refused"]:
            yield f"{title}: {report['refused']} requests refused"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SUBJECTS)))
@click.option("--peers", is_flag=True, help="Run every subject, installing the peers if need be.")
@click.option("--warm", is_flag=True, help="Fork each start after the imports, which is faster. Needs Linux.")
@click.option("--kills", type=click.IntRange(1), default=100, show_default=True, help="For each subject.")
@click.option("--seed", default=1, show_default=True, help="Random seed. Timing still varies between runs.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the reports and sessions here. A second run skips the subjects that have a report.",
)
@click.option(
    "--cache", type=click.Path(path_type=Path), default=CACHE, help="Where the peers are installed."
)
def command(
    names: tuple[str, ...], peers: bool, warm: bool, kills: int, seed: int, out: Path | None, cache: Path
) -> None:
    """Run `harness crashes` on the named subjects, by default our own, and print the tables."""
    chosen = names or [name for name, subject in SUBJECTS.items() if peers or not subject.environment]
    with ExitStack() as stack:
        out = out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        out.mkdir(parents=True, exist_ok=True)
        options = ["--kills", str(kills), "--seed", str(seed)]
        reports = {SUBJECTS[name].title: measure(name, out, options, cache, warm) for name in chosen}
    click.echo("\n".join(tables(reports)))
