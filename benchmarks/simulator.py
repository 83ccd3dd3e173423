"""How many random plans the simulator runs and judges in a second, on one core."""

import time

import click

from harness.testing import Simulator
from harness.testing.checkers.observations import Asked
from harness.testing.simulator import random_plan


@click.command()
@click.option("--plans", default=2000, show_default=True, type=click.IntRange(1))
def command(plans: int) -> None:
    """Measure simulated plans per second, with all the checkers."""
    simulator = Simulator()
    records = requests = processes = 0
    start, cpu = time.perf_counter(), time.process_time()
    for number in range(plans):
        trace = simulator.check(random_plan(number))
        records += sum(len(each.records) for each in trace.evidence.values())
        requests += sum(isinstance(each, Asked) for each in trace.observations)
        processes += len(trace.points) + 1
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    click.echo(f"{plans / wall:.1f} plans a second ({plans / cpu:.1f} a second of CPU), over {plans:,} plans")
    click.echo(
        f"the mean plan has {processes / plans:.1f} processes, {requests / plans:.1f} requests "
        f"and {records / plans:.1f} records"
    )
