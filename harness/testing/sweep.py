"""`python -m harness.testing.sweep`: every crash point of each plan, and every pair of them."""

import click

from harness.errors import ConfigError
from harness.testing.simulator.loading import load_plan, load_simulator, scenarios, simulator_option


@click.command(epilog=f"The scenarios are {', '.join(scenarios())}.")
@click.argument("plans", nargs=-1, metavar="[PLAN]...")
@click.option("--depth", default=2, show_default=True, type=click.IntRange(1), help="Crashes in a row.")
@simulator_option
def main(plans: tuple[str, ...], depth: int, address: str | None) -> None:
    """Check each PLAN with a fault at each of its crash points. Exits 1 on a breach.

    A PLAN is JSON, a file of it, the number of a random plan, or the name of a scenario.
    The default is every scenario.
    """
    known, simulator = scenarios(), load_simulator(address)
    for name, plan in {
        name: known.get(name) or load_plan(name, simulator) for name in plans or known
    }.items():
        for crashes in range(1, depth + 1):
            try:
                count = simulator.sweep(plan, depth=crashes)
            except (AssertionError, ConfigError) as failure:
                raise click.ClickException(str(failure)) from None
            click.echo(f"{name:<12} depth {crashes}: {count:>6,} plans pass")


if __name__ == "__main__":
    main()
