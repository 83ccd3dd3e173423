"""Replays one plan."""

import importlib
import runpy
import sys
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
    if not isinstance(simulator := _names_in(Path(path)).get(name) if path else None, Simulator):
        raise ConfigError(f"{address} is not FILE.py:NAME of a Simulator")
    return simulator


def _names_in(file: Path) -> dict[str, object]:
    """Load a script or a package's module so that it can import its neighbours."""
    file = file.resolve(strict=True)
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [str(root)]
    if root == file.parent:
        return runpy.run_path(str(file))
    sys.path.append(str(file.parent))
    return vars(importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts)))


if __name__ == "__main__":
    replay()
