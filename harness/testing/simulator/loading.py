"""Loads what the simulator's commands are given: plans, and a simulator with a user's own parts."""

import importlib
import runpy
import sys
from functools import cache
from pathlib import Path

import click

from harness.errors import ConfigError
from harness.testing.simulator import Simulator
from harness.testing.simulator.plan import Plan

simulator_option = click.option(
    "--simulator", "address", metavar="FILE.py:NAME", help="A Simulator with your own parts."
)


def plans_in(folder: Path) -> dict[str, Plan]:
    return {path.stem: Plan.from_json(path.read_bytes()) for path in sorted(folder.glob("*.json"))}


def scenarios() -> dict[str, Plan]:
    """The plans that a sweep adds its faults to, unless it is given others."""
    return plans_in(Path(__file__).with_name("scenarios"))


def load_plan(plan: str, simulator: Simulator) -> Plan:
    """Load a plan that is given as JSON, as a file of it, or as the number of a random one."""
    try:
        if plan.isdecimal():
            return simulator.random_plan(int(plan))
        return Plan.from_json(plan if plan.lstrip().startswith("{") else Path(plan).read_bytes())
    except (ConfigError, OSError) as error:
        raise click.UsageError(str(error)) from error


@cache
def load_simulator(address: str | None) -> Simulator:
    if address is None:
        return Simulator()
    path, _, name = address.rpartition(":")
    try:
        simulator = _names_in(Path(path)).get(name) if path else None
    except (ConfigError, OSError) as error:
        raise click.UsageError(str(error)) from error
    if not isinstance(simulator, Simulator):
        raise click.UsageError(f"{address} is not FILE.py:NAME of a Simulator")
    simulator.address = address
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
