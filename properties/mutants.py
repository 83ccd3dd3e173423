"""`python -m properties.mutants`: plants each bug, and looks for a plan in which its checker catches it.

The search knows nothing of the bug: it tries the saved plans, the numbered random plans, then the sweep's.
"""

from collections.abc import Iterator

import click

from harness.testing import Plan, Simulator
from harness.testing.simulator import random_plan
from harness.testing.simulator.loading import scenarios
from properties.bugs import BUGS, Bug
from properties.saved import saved_plans

SIMULATOR = Simulator()
RANDOM_PLANS = 1000


def catches(bug: Bug, plan: Plan) -> bool:
    with bug.planted():
        return any(breach.guarantee == bug.breaks for breach in SIMULATOR.run(plan).breaches)


def candidates() -> Iterator[tuple[str, Plan]]:
    for folder in ("plans", "corners", "decisions"):
        yield from ((f"{folder}/{name}", plan) for name, plan in saved_plans(folder).items())
    for number in range(RANDOM_PLANS):
        yield f"random plan {number}", random_plan(number)
    for depth in (1, 2):
        for name, scenario in scenarios().items():
            for plan in SIMULATOR.faulted(scenario, depth=depth):
                yield f"the sweep of {name}, at depth {depth}", plan


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BUGS)), metavar="[BUG]...")
def main(names: tuple[str, ...]) -> None:
    """Exits 1 if a planted bug survives."""
    survivors = 0
    for name in names or BUGS:
        bug = BUGS[name]
        # A plan that also fails without the bug proves nothing.
        hits = (at for at, plan in candidates() if catches(bug, plan) and not SIMULATOR.run(plan).breaches)
        where = next(hits, None)
        survivors += where is None
        click.echo(f"{name:<50}{f'caught by {bug.breaks}, in {where}' if where else 'SURVIVED'}")
    if survivors:
        raise click.ClickException(f"{survivors} of the planted bugs survived")


if __name__ == "__main__":
    main()
