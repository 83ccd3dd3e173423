"""Shows an evaluation's progress on standard error, and its results on standard output."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from harness.cli.terminal import one_line, show
from harness.evals import Report, TaskCheck, Trial
from harness.evals.tables import notes, tables


@contextmanager
def progress() -> Iterator[Callable[[int, int, Trial | None], None]]:
    """On a terminal, a bar. Elsewhere, a line for each trial."""
    terminal, outcomes, spent = bool(sys.stderr and sys.stderr.isatty()), Counter[str](), 0.0
    words = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), words
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    row = bar.add_task("", total=None)

    def advance(ended: int, total: int, trial: Trial | None) -> None:
        nonlocal spent
        if trial:
            outcomes[trial.outcome] += 1
            spent += trial.cost or 0
            line = f"{trial.configuration}, {trial.task} #{trial.number}: {trial.outcome}"
            line += f" ({trial.reason})" * bool(trial.reason)
        else:
            line = "trials have ended already" if ended else "starting"
        tally = [f"{count} {outcome}" for outcome, count in outcomes.items()] + [f"${spent:.2f}"] * bool(
            spent
        )
        bar.update(row, completed=ended, total=total, description=", ".join(tally))
        with suppress(OSError):  # Output that cannot be written must not cost the trials.
            if terminal:
                bar.start()
            else:
                click.echo(one_line(f"[{ended}/{total}] {line}", 300), err=True)

    try:
        yield advance
    finally:
        if terminal:
            bar.stop()


def print_report(report: Report, page: Path) -> None:
    for table in tables(report):
        show(one_line(table.title, 300))
        _print_rows(table.rows)
        show("")
    for note in notes(report):
        show(one_line(note, 500))
    show(f"The plot, and each trial's timeline: {one_line(str(page), 4096)}")


def print_checks(checks: Sequence[TaskCheck]) -> None:
    good = {True: "fails untouched, passes solved", False: "fails untouched, has no solution"}
    _print_rows([[c.task, f"BROKEN: {c.problem}" if c.problem else good[c.solved]] for c in checks])


def _print_rows(rows: list[list[str]]) -> None:
    rows = [[one_line(cell, 300) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) + 3 for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        show(f"  {''.join(padded)}".rstrip())
