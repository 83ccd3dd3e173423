"""`python -m properties.mutants`: plants each bug, and looks for a plan in which its checker catches it.

The plan that caught a bug last is tried first. The search after it knows nothing of the bug: it tries the
saved plans, the numbered random plans and the sweeps' plans, and gives up after `--most` of them.
"""

import json
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import count, islice
from multiprocessing import Pool
from pathlib import Path

import click

from harness.testing import Plan, Simulator
from harness.testing.checkers import CHECKERS
from harness.testing.simulator import random_plan
from harness.testing.simulator.loading import scenarios
from properties.bugs import BUGS
from properties.saved import saved_plans

WITNESSES = Path(__file__).with_name("witnesses.jsonl")
RANDOM_PLANS = 1000
"""How many come before the sweeps."""
_SLIP = re.compile(r"raised (Attribute|Name|Type)Error")
"""A patch that has gone out of date ends its process, which would pass for a breach of `progress`."""

Witness = tuple[str, Plan]
"""Where a plan came from, and the plan."""


@cache
def witnesses() -> dict[str, Witness]:
    lines = map(json.loads, WITNESSES.read_text().splitlines())
    return {line["bug"]: (line["from"], Plan.from_json(json.dumps(line["plan"]))) for line in lines}


def save(found: dict[str, Witness]) -> None:
    lines = (
        f'{{"bug":"{name}","from":"{where}","plan":{plan.to_json()}}}\n'
        for name, (where, plan) in sorted((witnesses() | found).items())
        if name in BUGS
    )
    WITNESSES.write_text("".join(lines))
    witnesses.cache_clear()


def numbered() -> Iterator[Witness]:
    return ((f"random plan {number}", random_plan(number)) for number in count())


def candidates(name: str) -> Iterator[Witness]:
    if witness := witnesses().get(name):
        yield witness
    for folder in ("plans", "corners", "decisions"):
        yield from ((f"{folder}/{file}", plan) for file, plan in saved_plans(folder).items())
    yield from islice(numbered(), RANDOM_PLANS)
    for depth in (1, 2):
        for title, scenario in scenarios().items():
            for plan in Simulator().faulted(scenario, depth=depth):
                yield f"the sweep of {title}, at depth {depth}", plan


def search(name: str, *, random: bool, several: bool, most: int) -> Witness | None:
    bug = BUGS[name]
    simulator = Simulator(skip={checker.__name__ for checker in CHECKERS} - {bug.breaks, "progress"})
    for where, plan in islice(numbered() if random else candidates(name), most):
        if plan.is_service or not several:
            with bug.planted():
                breaches = simulator.run(plan).breaches
            if slip := next((each for each in breaches if _SLIP.search(each.message)), None):
                raise click.ClickException(f"the bug {name} no longer fits the product: {slip}")
            caught = any(breach.guarantee == bug.breaks for breach in breaches)
            if caught and not simulator.run(plan).breaches:  # One that fails without the bug proves nothing.
                return where, plan
    return None


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BUGS)), metavar="[BUG]...")
@click.option("--random", is_flag=True, help="Try only the numbered random plans, from 0.")
@click.option("--several", is_flag=True, help="Skip the plans with one process at a time.")
@click.option("--most", default=2500, show_default=True, type=click.IntRange(1), help="Plans for each bug.")
@click.option(
    "--save", "saving", is_flag=True, help=f"Keep each plan that catches a bug in {WITNESSES.name}."
)
@click.option("--jobs", default=1, show_default=True, type=click.IntRange(1), help="Processes.")
def main(names: tuple[str, ...], random: bool, several: bool, most: int, saving: bool, jobs: int) -> None:
    """Exits 1 if a planted bug survives."""
    names, survivors = names or tuple(BUGS), 0
    with Pool(jobs) as pool:
        results = pool.imap(partial(search, random=random, several=several, most=most), names)
        for name, found in zip(names, results, strict=True):
            survivors += not found
            click.echo(
                f"{name:<50}{f'caught by {BUGS[name].breaks}, in {found[0]}' if found else 'SURVIVED'}"
            )
            if found and saving:
                save({name: found})
    if survivors:
        raise click.ClickException(f"{survivors} of the planted bugs survived")


if __name__ == "__main__":
    main()
