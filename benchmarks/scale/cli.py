"""`python -m benchmarks scale`."""

import asyncio
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from pathlib import Path

import click
from attrs import frozen

from benchmarks.scale import faults, speed
from benchmarks.scale.fleet import Fleet, fleet
from benchmarks.scale.server import NOT_FOUND, temporal_server
from tests.postgres import Server, find_programs, running_server

AT_ONCE = (1, 100)
MOVED = 20
FAILOVERS = (
    ("Killed", Fleet.kill, 15),
    ("Killed", Fleet.kill, 3),
    ("Frozen", Fleet.pause, 3),
)


@frozen
class Servers:
    postgres: Server
    temporal: str
    root: Path

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def fleet(self, lease: float) -> AbstractAsyncContextManager[Fleet]:
        return fleet(self.folder(), self.postgres.new_database(), self.temporal, lease=lease)


@contextmanager
def _servers() -> Iterator[Servers]:
    if not (program := shutil.which("temporal")):
        raise click.ClickException(NOT_FOUND)
    if not find_programs():
        raise click.ClickException("PostgreSQL's initdb was not found: on Debian, install postgresql")
    # Beside PostgreSQL's folder, so that both stores sync to one disk.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as root,
        running_server() as postgres,
        temporal_server(program) as address,
    ):
        yield Servers(postgres, address, Path(root))


@click.group()
def command() -> None:
    """Sessions on PostgreSQL and Temporal. Both servers are started here; see docs/benchmarks/scale.md."""


@command.command("speed")
@click.option(
    "--seconds",
    type=click.FloatRange(0.1),
    default=3,
    show_default=True,
    help="Seconds to measure each rate for.",
)
def print_speed(seconds: float) -> None:
    """Print Markdown tables of turns a second, and of the time to fail over."""
    with _servers() as servers:
        asyncio.run(_rates(servers, seconds))
        click.echo()
        asyncio.run(_failovers(servers))


@command.command("faults")
@click.option("--sessions", type=click.IntRange(2, 200), default=100, show_default=True)
@click.option(
    "--lease",
    type=click.FloatRange(1, 60),
    default=10,
    show_default=True,
    help="Seconds for the lease and for the heartbeat timeout.",
)
@click.option(
    "--seed",
    default=1,
    show_default=True,
    help="Random seed for the pauses between faults. Races still vary.",
)
def print_faults(sessions: int, lease: float, seed: int) -> None:
    """Kill and pause workers and crash the database. Exits 1 on a breach."""

    async def run(servers: Servers) -> tuple[dict[str, int], dict[str, int]]:
        async with servers.fleet(lease) as made:
            crash = partial(servers.postgres.restart, crash=True)
            return await faults.run(made, crash, sessions=sessions, faults=faults.FAULTS, seed=seed)

    with _servers() as servers:
        done, breaches = asyncio.run(run(servers))
    for name, count in (done | breaches).items():
        click.echo(f"{count:6}  {name}")
    sys.exit(any(breaches.values()))


async def _rates(servers: Servers, seconds: float) -> None:
    async def row(name: str, host: speed.Sessions) -> None:
        await speed.turns_a_second(host, 1, 0.1)  # Imports, the schema and connections.
        _row(name, *[f"{await speed.turns_a_second(host, each, seconds):,.0f}" for each in AT_ONCE])

    _head("Turns a second", *(f"{each} at once" for each in AT_ONCE))
    for name, store in (("Files", servers.folder()), ("PostgreSQL", servers.postgres.new_database())):
        async with speed.host_on(store, servers.folder()) as host:
            await row(f"{name}, `Host`", host)
    async with servers.fleet(15) as made:
        await made.start_machine()
        await row("PostgreSQL, one Temporal worker", made.client)


async def _failovers(servers: Servers) -> None:
    _head("The worker is", "Lease and heartbeat timeout", "Median failover", f"Slowest of {MOVED}")
    for how, end, lease in FAILOVERS:
        async with servers.fleet(lease) as made:
            times = await speed.failover(made, MOVED, end)
        _row(how, f"{lease} s", f"{statistics.median(times):.1f} s", f"{max(times):.1f} s")


def _head(*names: str) -> None:
    _row(*names)
    click.echo("|---" * len(names) + "|")


def _row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")
