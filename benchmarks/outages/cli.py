"""`python -m benchmarks outages`."""

import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import trio

from benchmarks.outages import batch, edits, faults

MAX_DISK = 2**28
PARTS = ("faults", "edits", "batch")

Counts = tuple[dict[str, int], dict[str, int]]


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--faults", "fault_count", type=click.IntRange(1), default=500, show_default=True)
@click.option(
    "--disk",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="An empty file system of up to 256 MiB to fill. Without it, no fault is a full disk.",
)
@click.option("--runs", type=click.IntRange(1), default=200, show_default=True, help="Runs of the edits.")
@click.option("--sessions", type=click.IntRange(2), default=300, show_default=True, help="In each batch.")
@click.option("--batches", type=click.IntRange(1), default=5, show_default=True, help="In each style.")
@click.option("--seed", default=1, show_default=True, help="Random seed. Timing still varies between runs.")
def command(
    parts: tuple[str, ...],
    fault_count: int,
    disk: Path | None,
    runs: int,
    sessions: int,
    batches: int,
    seed: int,
) -> None:
    """Count the work that outages, a formatter or Ctrl-C destroy. A run with a breach keeps its files."""
    if disk and (not disk.is_mount() or any(disk.iterdir()) or shutil.disk_usage(disk).total > MAX_DISK):
        raise click.UsageError("--disk must be the mount point of an empty file system of up to 256 MiB")
    folder = Path(tempfile.mkdtemp(prefix="outages-"))
    os.environ["HARNESS_HOME"] = str(folder / "home")

    def measure(part: str, folder: Path, disk: Path | None) -> Iterator[tuple[str, list[Counts]]]:
        folder.mkdir()
        if part == "faults":
            yield part, [trio.run(faults.measure, folder, disk, fault_count, seed)]
        elif part == "edits":
            yield part, [trio.run(edits.measure, folder, runs, os.cpu_count() or 1)]
        else:
            for style in batch.STYLES:
                seeds = range(seed, seed + batches)
                yield (
                    f"batch, {style}",
                    [batch.measure(folder / f"{style}{n}", style, sessions, n) for n in seeds],
                )

    breached = False
    for part in dict.fromkeys(parts or PARTS):
        for title, measured in measure(part, folder / part, disk):
            totals = Counter[str]()
            for happened, breaches in measured:
                totals.update(happened | breaches)
                breached |= any(breaches.values())
            click.echo("\n".join([title, *(f"{times:6}  {name}" for name, times in totals.items())]))
    if breached:
        click.echo(f"the files are in {folder}", err=True)
        sys.exit(1)
    shutil.rmtree(folder)
