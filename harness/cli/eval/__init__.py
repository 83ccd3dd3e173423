"""`harness eval`."""

import os
import signal
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
import trio
from attrs import asdict

from harness.cli.eval.configurations import configuration_options, configurations, uses_sandbox
from harness.cli.eval.printing import print_checks, print_report, progress
from harness.cli.terminal import complain, json_line, show
from harness.evals import BUILTIN_TASKS, check_tasks, evaluate
from harness.evals.folders import PAGE
from harness.evals.runner import TEST_TIMEOUT
from harness.util.exceptions import ungrouped

T = TypeVar("T")
_COUNT = click.IntRange(1)


@click.command("eval")
@click.argument("tasks", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Where trials and results are kept.")
@click.option("--repeat", type=_COUNT, default=1, metavar="N", help="Trials for each task and configuration.")
@click.option("--jobs", type=_COUNT, default=1, metavar="J", help="Trials to run at once.")
@click.option("--configs", "file", metavar="FILE", help="Compare the configurations in this TOML file.")
@click.option(
    "--vary", metavar="NAME=A,B", multiple=True, help="Compare these values of an option or a setting."
)
@click.option(
    "--test-timeout",
    type=float,
    default=TEST_TIMEOUT,
    metavar="S",
    help=f"Seconds that a verifier or a set-up script may take. Defaults to {TEST_TIMEOUT}.",
)
@click.option("--check", is_flag=True, help="Use no model: check that tests fail untouched and pass solved.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
@configuration_options
def eval_(
    tasks: tuple[str, ...],
    out: str | None,
    repeat: int,
    jobs: int,
    file: str | None,
    vary: tuple[str, ...],
    test_timeout: float,
    check: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Compare models, prompts or settings on TASKS: task folders, directories of those, or `builtin`.

    A task has instruction.md and tests/test.sh, and may have workspace/, setup.sh and solution/solve.sh.
    Unless told otherwise, a trial may take 30 minutes and, if the model has prices, $5. The same
    command again finishes what is left.

    Exit codes: 0 all trials scored, 1 an outage or a broken task, 2 usage, 130 and 143 on a signal.
    """
    paths = [_locate(each) for each in tasks]
    shared: dict[str, Any] = {"jobs": jobs, "test_timeout": test_timeout, "sandbox": uses_sandbox(flags)}
    if check:
        with ExitStack() as stack:
            out = out or stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            checks = trio.run(_until_signal, partial(check_tasks, paths, out=out, **shared))
        show(json_line({"tasks": [asdict(each) for each in checks]})) if as_json else print_checks(checks)
        return int(any(each.problem for each in checks))
    if not out:
        raise click.UsageError("give --out DIR, where the trials are kept")
    agents = configurations(flags, file, vary)
    with progress() as advance:
        work = partial(evaluate, paths, agents, out=out, repeat=repeat, progress=advance, **shared)
        report = trio.run(_until_signal, work)
    show(json_line(report.to_json())) if as_json else print_report(report, Path(out, PAGE))
    return int(not report.complete)


def _locate(given: str) -> Path:
    first, _, rest = given.partition("/")
    return BUILTIN_TASKS / rest if first == "builtin" and not os.path.lexists(first) else Path(given)


async def _until_signal(work: Callable[[], Awaitable[T]]) -> T:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, ungrouped():
        received = 0

        async def watch(scope: trio.CancelScope) -> None:
            nonlocal received
            received = await anext(signals)
            scope.cancel()
            os._exit(128 + await anext(signals))  # A second signal does not wait for the trials to stop.

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, scope := trio.CancelScope())
            try:
                with scope:
                    return await work()
            finally:
                nursery.cancel_scope.cancel()
    complain("stopped: the same command finishes what is left")
    raise click.exceptions.Exit(128 + received)
