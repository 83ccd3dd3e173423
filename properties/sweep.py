"""`python -m properties.sweep`: every crash point of each scenario, and every pair of them."""

from pathlib import Path

import click

from harness.testing import Plan
from properties.features import SIMULATOR


def plans_in(folder: str) -> dict[str, Plan]:
    paths = sorted(Path(__file__).with_name(folder).glob("*.json"))
    return {path.stem: Plan.from_json(path.read_bytes()) for path in paths}


def scenarios() -> dict[str, Plan]:
    return plans_in("scenarios")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(scenarios())), metavar="[SCENARIO]...")
@click.option("--depth", default=2, show_default=True, type=click.IntRange(1), help="Crashes in a row.")
def main(names: tuple[str, ...], depth: int) -> None:
    """Exits 1 on a breach."""
    for name, plan in scenarios().items():
        for crashes in range(1, depth + 1) if not names or name in names else ():
            try:
                click.echo(
                    f"{name:<12} depth {crashes}: {SIMULATOR.sweep(plan, depth=crashes):>6,} plans pass"
                )
            except AssertionError as breach:
                raise click.ClickException(str(breach)) from None


if __name__ == "__main__":
    main()
