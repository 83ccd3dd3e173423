"""`python -m harness.testing.soak`: checks numbered random plans, and reports what they reached."""

from collections import Counter
from functools import partial
from multiprocessing import Pool

import click

from harness.testing.simulator import random_plan, reach
from harness.testing.simulator.loading import load_simulator, simulator_option

BATCH = 250


def soak(address: str | None, numbers: range) -> tuple[Counter[str], dict[int, str]]:
    """How many plans reached each situation, and the first breach of each plan that had one."""
    reached: Counter[str] = Counter()
    breached = {}
    for number in numbers:
        trace = load_simulator(address).run(random_plan(number))
        reached.update(reach.situations(trace))
        if trace.breaches:
            breached[number] = str(trace.breaches[0])
    return reached, breached


@click.command()
@click.option("--plans", default=5000, show_default=True, type=click.IntRange(1))
@click.option("--first", default=0, show_default=True, help="The number of the first plan.")
@click.option("--jobs", default=1, show_default=True, type=click.IntRange(1), help="Processes.")
@simulator_option
def main(plans: int, first: int, jobs: int, address: str | None) -> None:
    """Exits 1 on a breach, or if a listed situation was never reached."""
    numbers = range(first, first + plans)
    batches = [numbers[start : start + BATCH] for start in range(0, plans, BATCH)]
    reached: Counter[str] = Counter()
    failed: list[int] = []
    with Pool(jobs) as pool:
        for batch, (more, breached) in zip(batches, pool.imap(partial(soak, address), batches), strict=True):
            reached += more
            failed += breached
            for number, breach in breached.items():
                click.echo(f"plan {number}: {breach}", err=True)
            click.echo(f"{batch.stop - first:,} plans have run", err=True)
    click.echo(reach.report(reached))
    click.echo(f"{plans - len(failed):,} of {plans:,} plans kept every guarantee.")
    try:
        for number in failed:
            load_simulator(address).check(random_plan(number))
    except AssertionError as shrunk:
        raise click.ClickException(str(shrunk)) from None
    if failed or (never := reach.missed(reached)):
        raise click.ClickException(f"did not repeat: {failed}" if failed else f"never reached: {never}")


if __name__ == "__main__":
    main()
