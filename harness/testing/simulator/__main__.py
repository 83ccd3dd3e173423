"""Replays one plan."""

import click

from harness.testing.simulator.loading import load_plan, load_simulator, simulator_option


@click.command()
@click.argument("plan")
@simulator_option
def replay(plan: str, address: str | None) -> None:
    """Run PLAN, which is JSON or a file of it, and print its timeline. Exits 1 on a breach."""
    parsed = load_plan(plan)
    trace = load_simulator(address).run(parsed)
    click.echo(trace.timeline())
    click.echo("\n".join(map(str, trace.breaches)) or "Every guarantee held.")
    raise SystemExit(bool(trace.breaches))


if __name__ == "__main__":
    replay()
