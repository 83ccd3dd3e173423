"""`python -m harness.testing.soak`: checks numbered random plans, and reports what they reached."""

import gc
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pool
from typing import NamedTuple

import click

from harness.errors import ConfigError
from harness.testing.simulator import Simulator, reach
from harness.testing.simulator.loading import load_simulator, simulator_option

BATCH = 20
PROGRESS_EVERY = 10
"""Seconds."""


class _Verdict(NamedTuple):
    number: int
    reached: set[str]
    guarantee: str = ""
    """The first that was broken, if any."""
    failure: str = ""


def _judge(address: str | None, number: int) -> _Verdict:
    simulator = load_simulator(address)
    try:
        trace = simulator.run(simulator.random_plan(number))
        reached = reach.situations(trace)
    except Exception as error:  # A checker's own bug must not end a night's run.
        return _Verdict(number, set(), failure=f"a checker raised {error!r}")
    if trace.breaches:
        return _Verdict(number, reached, trace.breaches[0].guarantee, str(trace.breaches[0]))
    return _Verdict(number, reached)


def _verdicts(address: str | None, numbers: range, jobs: int) -> Iterator[_Verdict]:
    gc.freeze()  # Each plan leaves many cycles, and a full collection would walk every module again.
    if jobs == 1:
        yield from map(partial(_judge, address), numbers)
    else:
        with Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
            yield from pool.imap(partial(_judge, address), numbers, BATCH)


@contextmanager
def _interrupts() -> Iterator[list[int]]:
    """Collect each Ctrl-C. Raised inside a plan, it would be taken for that plan's failure."""
    received: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, before)


def _shrunk(simulator: Simulator, number: int) -> str:
    try:
        simulator.check(simulator.random_plan(number))
    except AssertionError as report:
        return f"Plan {number}, shrunk:\n{report}"
    except Exception as error:
        return f"Plan {number} could not be shrunk: a checker raised {error!r}."
    return f"Plan {number} did not fail again. A part keeps state between plans, or reads a real clock."


@click.command()
@click.option("--plans", default=5000, show_default=True, type=click.IntRange(1))
@click.option(
    "--first", default=0, show_default=True, type=click.IntRange(0), help="The first plan's number."
)
@click.option("--jobs", default=1, show_default=True, type=click.IntRange(1), help="Processes.")
@click.option("--reach-all", is_flag=True, help="Also fail if a listed situation was never reached.")
@simulator_option
def main(plans: int, first: int, jobs: int, reach_all: bool, address: str | None) -> None:
    """Check numbered random plans, and list every one that fails. Exits 1 if any does."""
    simulator = load_simulator(address)
    try:
        simulator.random_plan(first)
    except ConfigError as error:
        raise click.UsageError(str(error)) from error
    reached: Counter[str] = Counter()
    failed: list[_Verdict] = []
    done, told = 0, time.monotonic()
    with _interrupts() as interrupted:
        for done, verdict in enumerate(_verdicts(address, range(first, first + plans), jobs), 1):
            reached.update(verdict.reached)
            if verdict.failure:
                failed.append(verdict)
                click.echo(f"plan {verdict.number}: {verdict.failure}", err=True)
            if done == plans or time.monotonic() - told >= PROGRESS_EVERY:
                told = time.monotonic()
                click.echo(f"{done:,} of {plans:,} plans have run, and {len(failed):,} failed", err=True)
            if interrupted:
                click.echo(f"Interrupted. Go on with --first {first + done}.", err=True)
                break

    click.echo(reach.report(reached))
    for each in {each.guarantee: each for each in reversed(failed) if each.guarantee}.values():
        click.echo(f"\n{_shrunk(simulator, each.number)}")
    for each in failed:
        click.echo(f"\nplan {each.number}: {each.failure}\n{simulator.replay_command(each.number)}")
    never = reach.missed(reached)
    click.echo(f"\n{done - len(failed):,} of {done:,} plans kept every guarantee.")
    click.echo(f"{len(reach.WANTED) - len(never)} of {len(reach.WANTED)} listed situations were reached.")
    raise SystemExit(bool(failed or done < plans or (reach_all and never)))


if __name__ == "__main__":
    main()
