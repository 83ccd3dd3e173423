"""`harness crashes`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import trio
from attrs import asdict

from harness.cli.terminal import json_line, one_line
from harness.testing.crashes import Report, check_crashes
from harness.testing.crashes.plan import TARGETS


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--kills", type=click.IntRange(1), default=100, show_default=True, help="How many kills.")
@click.option("--seed", default=1, show_default=True, help="Decides the commands and the kills.")
@click.option(
    "--kill",
    "target",
    type=click.Choice([*TARGETS, "both"]),
    default="both",
    show_default=True,
    help="Kill the process, its process group, or each half of the time.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=120,
    show_default=True,
    help="Give up a session after this many seconds without a request or a command.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep each session's state and output in this new or empty directory.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the counts as one JSON object.")
def crashes(
    command: tuple[str, ...],
    kills: int,
    seed: int,
    target: str,
    timeout: int,
    out: Path | None,
    as_json: bool,
) -> None:
    """Kill any agent program at random, and count what it repeats or loses.

    COMMAND runs an agent with a tool that takes a shell `command`. It gives the message in $CRASH_TASK to
    the scripted model at $OPENAI_BASE_URL or $ANTHROPIC_BASE_URL, keeps its state in the directory
    $CRASH_STATE, and exits after the answer. It is started again after each kill, and should then continue.

    Exits with status 1 if anything was repeated or lost.
    """
    if not shutil.which("bash"):
        raise click.UsageError("the check's commands need bash on PATH")
    if out:
        _prepare(out)
    with ExitStack() as stack:
        folder = out or Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        bar = stack.enter_context(
            click.progressbar(length=kills, show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty())
        )
        check = partial(
            check_crashes,
            kills=kills,
            seed=seed,
            targets=[each for each in TARGETS if target in (each, "both")],
            timeout=timeout,
            on_kill=partial(bar.update, 1),
        )
        report = trio.run(check, command, folder)
    click.echo(
        json_line({"passed": report.passed, **asdict(report)}) if as_json else "\n".join(_lines(report))
    )
    if not report.passed:
        raise click.exceptions.Exit(1)


def _prepare(out: Path) -> None:
    """Any other error would exit with status 1, which is the verdict of harm."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise click.UsageError(f"--out must be new or empty, and {out} is not")
    except OSError as error:
        raise click.UsageError(f"cannot use {out} for --out: {error.strerror}") from None


def _lines(report: Report) -> Iterator[str]:
    counts = {
        "commands": report.commands,
        "ran more than once": report.repeated,
        "called, but never ran": report.never_ran,
        "results lost": report.results_lost,
        "results doubled": report.results_doubled,
        "requests refused": report.refused,
        f"sessions unfinished, of {report.sessions}": len(report.unfinished),
    }
    yield from (f"{number:6}  {name}" for name, number in counts.items())
    yield from (f"        {one_line(reason, 500)}" for reason in report.unfinished)
    yield f"\n{report.harmful_kills} of {report.kills} kills did harm"
    for heading, tallies in ("at a", report.moments), ("of the", report.targets):
        for name, tally in tallies.items():
            if tally.kills:
                yield f"{tally.harmful:6} of {tally.kills}  {heading} {name}"
