"""Replays one plan."""

import click

from harness.testing.simulator.loading import load_plan, load_simulator, simulator_option


@click.command()
@click.argument("plan")
@simulator_option
def replay(plan: str, address: str | None) -> None:
    """Run PLAN and print its timeline. Exits 1 on a breach.

    PLAN is JSON, a file of it, or the number of a random plan.
    """
    simulator = load_simulator(address)
    trace = simulator.run(load_plan(plan, simulator))
    click.echo(trace.timeline())
    click.echo("\n".join(map(str, trace.breaches)) or "Every guarantee held.")
    raise SystemExit(bool(trace.breaches))


if __name__ == "__main__":
    replay()
