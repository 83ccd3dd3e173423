"""Replays one plan."""

import runpy
from pathlib import Path

import click

from harness.errors import ConfigError
from harness.testing.simulator import Simulator
from harness.testing.simulator.plan import Plan


@click.command()
@click.argument("plan")
@click.option("--simulator", "address", metavar="FILE.py:NAME", help="A Simulator with your own parts.")
def replay(plan: str, address: str | None) -> None:
    """Run PLAN, which is JSON or a file of it, and print its timeline. Exits 1 on a breach."""
    try:
        parsed = Plan.from_json(plan if plan.lstrip().startswith("{") else Path(plan).read_bytes())
        simulator = _load(address) if address else Simulator()
    except (ConfigError, OSError) as error:
        raise click.UsageError(str(error)) from error
    trace = simulator.run(parsed)
    click.echo(trace.timeline())
    click.echo("\n".join(map(str, trace.breaches)) or "Every guarantee held.")
    raise SystemExit(bool(trace.breaches))


def _load(address: str) -> Simulator:
    path, _, name = address.rpartition(":")
    if not isinstance(simulator := runpy.run_path(path).get(name) if path else None, Simulator):
        raise ConfigError(f"{address} is not FILE.py:NAME of a Simulator")
    return simulator


if __name__ == "__main__":
    replay()
