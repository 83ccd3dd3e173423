"""`python -m benchmarks service`: the example service on four workers, which are killed while it works."""

import os
import random
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import httpx
import trio
from attrs import define, field

import harness
from harness.protocols import Store
from harness.records.inputs import Approval, Crash, Input
from harness.stores import open_store
from harness.testing import audit
from tests.postgres import running_server

EXAMPLES = Path(__file__).parents[1] / "examples"
WORKERS = 4
FOLLOW_UPS = 4
"""Messages during the build, and again during the rollout."""
INPUTS = 2 * FOLLOW_UPS + 2
"""For one release, with its first message and its approval."""
AT_ONCE = 10
TIMEOUT = 1800


@define
class Tally:
    answered: int = 0
    elsewhere: int = 0
    """Follow-ups that came to another worker than the one that had started the build or the rollout."""
    repeated: int = 0
    refusals: list[str] = field(factory=list)
    seconds: list[float] = field(factory=list)
    workers: set[int] = field(factory=set)
    kills: int = 0
    recoveries: int = 0
    lost: int = 0
    doubled: int = 0
    faults: list[str] = field(factory=list)


@contextmanager
def _uvicorn(folder: Path, store: str) -> Iterator[subprocess.Popen[bytes]]:
    options = ["--app-dir", str(EXAMPLES), "--uds", "http", "--workers", str(WORKERS)]
    env = os.environ | {"STORE": store, "BUILD": "sleep 1", "ROLLOUT_SECONDS": "1"}
    with (
        open(folder / "log", "wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "service:app", *options],
            cwd=folder,
            env=env | {"HARNESS_HOME": str(folder / "home")},
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as server,
    ):
        try:
            yield server
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@define
class Customers:
    folder: Path
    server: subprocess.Popen[bytes]
    client: httpx.AsyncClient
    chance: random.Random
    tally: Tally = field(factory=Tally)

    async def request(self, method: str, path: str, **body: object) -> tuple[Any, int]:
        """Return the answer and the worker's process id. A request whose worker dies is repeated."""
        while True:
            try:
                response = await self.client.request(method, path, json=body or None)
            except httpx.TransportError:
                self.tally.repeated += 1
            else:
                if response.is_success:
                    return response.json(), int(response.headers.get("X-Worker", 0))
                self.tally.refusals.append(f"{method} {path}: {response.text}")
            await trio.sleep(0.1)

    async def put(self, path: str, **body: object) -> int:
        began = trio.current_time()
        _, worker = await self.request("PUT", path, **body)
        self.tally.seconds.append(trio.current_time() - began)
        self.tally.workers.add(worker)
        self.tally.answered += 1
        return worker

    async def follow_up(self, name: str, first: int, starter: int) -> None:
        for text in texts(name)[first : first + FOLLOW_UPS]:
            await trio.sleep(self.chance.uniform(0, 0.1))
            worker = await self.put(f"/{name}/messages/{text}", text=text)
            self.tally.elsewhere += worker != starter

    async def release(self, names: Iterator[str]) -> None:
        for name in names:
            await self.follow_up(name, 1, await self.put(f"/{name}/messages/{name}", text=name))
            result, _ = await self.request("GET", f"/{name}/result")
            for pending in result["approvals"]:
                starter = await self.put(f"/{name}/approvals/{pending['call']}", approved=True)
                await self.follow_up(name, 1 + FOLLOW_UPS, starter)
            result, _ = await self.request("GET", f"/{name}/result")
            if result["status"] != "done":
                self.tally.faults.append(f"{name} ended as {result['status']}")

    async def kill_workers(self, moments: list[int]) -> None:
        """Kill a worker that has answered, each time the count of answered inputs passes a moment."""
        killed: set[int] = set()
        for moment in moments:
            while self.tally.answered < moment or not self.tally.workers - killed:
                await trio.sleep(0.01)
            await self.until_started(WORKERS + self.tally.kills - 1)  # So that at least two are left.
            killed.add(worker := self.chance.choice(sorted(self.tally.workers - killed)))
            with suppress(ProcessLookupError):
                if os.getpgid(worker) == self.server.pid:
                    os.kill(worker, signal.SIGKILL)
                    self.tally.kills += 1

    async def until_started(self, workers: int) -> None:
        while (log := (self.folder / "log").read_text()).count("startup complete") < workers:
            if self.server.poll() is not None:
                raise click.ClickException(f"the service did not start:\n{log}")
            await trio.sleep(0.1)


def texts(name: str) -> list[str]:
    return [name, *(f"{name}-{number}" for number in range(2 * FOLLOW_UPS))]


async def _check(store: Store, folder: Path, names: list[str], tally: Tally) -> None:
    for name in names:
        inputs = [
            (event.record, event.text)
            async for event in harness.read_events(store, name)
            if isinstance(event.record, Input)
        ]
        messages = [text for item, text in inputs if item.kind == "external"]
        found = Counter(messages + ["approval" for item, _ in inputs if isinstance(item.payload, Approval)])
        sent = Counter([*texts(name), "approval"])
        tally.lost += (sent - found).total()
        tally.doubled += (found - sent).total()
        tally.recoveries += sum(isinstance(item.payload, Crash) for item, _ in inputs)
        if messages != texts(name):
            tally.faults.append(f"{name} has the messages {messages}")
        tally.faults += [f"{name}: {breach}" for breach in (await audit(store, name)).breaches]
    with closing(sqlite3.connect(folder / "deploys.db")) as database:
        deploys = [version for (version,) in database.execute("SELECT version FROM deploys")]
    for work, done in (("builds", (folder / "builds.txt").read_text().split()), ("deploys", deploys)):
        if sorted(done) != sorted(names):
            tally.faults.append(f"the {work} were {sorted(done)}")


async def measure(folder: Path, store: str, *, releases: int, kills: int, seed: int) -> Tally:
    names, chance = [f"r{number}" for number in range(releases)], random.Random(seed)
    # Each request has a connection of its own, and goes to whichever worker accepts that.
    limits = httpx.Limits(max_keepalive_connections=0)
    transport = httpx.AsyncHTTPTransport(uds=str(folder / "http"), limits=limits)
    with _uvicorn(folder, store) as server, trio.fail_after(TIMEOUT):
        async with httpx.AsyncClient(transport=transport, base_url="http://service", timeout=None) as client:
            customers, waiting = Customers(folder, server, client, chance), iter(names)
            await customers.until_started(WORKERS)
            moments = [releases * INPUTS * number // (kills + 1) for number in range(1, kills + 1)]
            async with trio.open_nursery() as killers:
                killers.start_soon(customers.kill_workers, moments)
                async with trio.open_nursery() as nursery:
                    for _ in range(AT_ONCE):
                        nursery.start_soon(customers.release, waiting)
                killers.cancel_scope.cancel()
    await _check(open_store(store), folder, names, customers.tally)
    return customers.tally


def _row(name: str, tally: Tally) -> str:
    counts = [tally.answered, tally.elsewhere, tally.kills, tally.recoveries, tally.repeated]
    counts += [len(tally.refusals), tally.lost, tally.doubled]
    times = [f"{statistics.median(tally.seconds):.2f}", f"{max(tally.seconds):.1f}"]
    return f"| {' | '.join([name, *(f'{count:,}' for count in counts), *times])} |"


@click.command()
@click.option("--store", "kinds", type=click.Choice(["files", "postgres", "pgbouncer"]), multiple=True)
@click.option("--inputs", type=click.IntRange(INPUTS), default=1000, show_default=True)
@click.option("--kills", type=click.IntRange(0), default=10, show_default=True)
@click.option("--seed", default=1, show_default=True)
def command(kinds: tuple[str, ...], inputs: int, kills: int, seed: int) -> None:
    """Send inputs to random workers of examples/service.py, kill workers, and count what goes wrong."""
    click.echo(
        "| Store | Inputs | To another worker | Kills | Sessions recovered | Requests cut off "
        f"| Refused | Lost | Doubled | Median s | Longest s |\n|---|{'--:|' * 10}"
    )
    problems = []
    for kind in kinds or ("files", "postgres", "pgbouncer"):
        with ExitStack() as stack:
            # A socket's path must be short.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="service-", dir="/tmp")))
            store = str(folder / "sessions")
            if kind != "files":
                server = stack.enter_context(running_server())
                store = (stack.enter_context(server.pooled()) if kind == "pgbouncer" else server).url()
            tally = trio.run(
                partial(measure, folder, store, releases=inputs // INPUTS, kills=kills, seed=seed)
            )
        click.echo(_row(kind, tally))
        problems += (
            tally.refusals + tally.faults + ["inputs were lost or doubled"] * bool(tally.lost + tally.doubled)
        )
    if problems:
        raise click.ClickException("\n".join(problems[:20]))
