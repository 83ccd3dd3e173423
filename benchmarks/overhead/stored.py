"""What a host's start, its scan and a page of `harness ls` cost in a store with many resting sessions.

The stores are filled directly, as release 0.1.0 would have left them: copies of one real session, with no
index. The first start and listing, which build the index, are shown apart.
"""

import compileall
import json
import os
import pty
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import psycopg
import trio
from attrs import evolve

import harness
from harness.logs.listing import unfinished
from harness.protocols import Commit
from harness.records.log import Created, Setup, cache_key_for
from harness.stores import encode_commit, framing, open_store
from harness.testing import ScriptedModel
from tests.postgres import execute, running_server

TARGET = 1.0
"""Seconds of CPU."""
USERS = 1000


def report(count: int, runs: int, cache: Path) -> None:
    """Print a table of CPU seconds. On PostgreSQL they include the server's."""
    template = trio.run(_template)
    click.echo(
        f"| {count:,} stored sessions | CPU s, median | Most | Under {TARGET:g} s |\n|---|---|---|---|"
    )
    cache.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(harness.__file__).parent, quiet=1)  # As installing it does.
    project = str(cache)
    with tempfile.TemporaryDirectory(prefix="stored-", dir=cache) as folder:
        _fill_files(Path(folder), _logs(template, count, project))
        trio.run(_measure, "Files", folder, project, count, runs, lambda: 0.0)
    with running_server() as server:
        _fill_postgres(url := server.new_database(), template, count)
        postmaster = (server.folder / "data/postmaster.pid").read_text().split()[0]
        trio.run(_measure, "PostgreSQL", url, project, count, runs, partial(_cpu_with_children, postmaster))


async def _measure(
    name: str, location: str, project: str, count: int, runs: int, server_cpu: Callable[[], float]
) -> None:
    def cpu() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime + server_cpu()

    async def row(label: str, work: Callable[[], Awaitable[object]], runs: int = runs) -> None:
        seconds = []
        for _ in range(runs):
            began = cpu()
            await work()
            seconds.append(cpu() - began)
        median = statistics.median(seconds)
        click.echo(
            f"| {name}: {label} | {median:.2f} | {max(seconds):.2f} | {'yes' if median < TARGET else 'no'} |"
        )

    async def start() -> None:
        async with harness.Host(location, lambda _: agent):
            pass

    async def ls(rows: int, *flags: str) -> None:
        command = [sys.executable, "-m", "harness", "ls", "--limit", "50", *flags]
        environment = os.environ | {"HARNESS_STORE": location}
        done = await trio.run_process(
            command, capture_stdout=True, stderr=subprocess.DEVNULL, env=environment
        )
        if (found := len(done.stdout.splitlines())) != rows:
            raise click.ClickException(f"harness ls printed {found} sessions, not {rows}")

    async def table(rows: int) -> None:
        screen, terminal = pty.openpty()
        with open(screen, "rb", buffering=0) as shown:
            with open(terminal, "wb") as output:
                command = [sys.executable, "-m", "harness", "ls", "--store", location]
                process = await trio.lowlevel.open_process(command, stdout=output, stderr=output, cwd=project)
            text = b""
            with suppress(OSError):  # How a terminal reports its end.
                while chunk := shown.read(2**16):
                    text += chunk
        if await process.wait() or text.count(b"Where is my order?") != rows:
            raise click.ClickException(f"harness ls did not print {rows} sessions: {text[-500:]!r}")

    agent = harness.Agent(ScriptedModel([]))
    await row("the first start after an upgrade", start, runs=1)
    await row("the first `harness ls` after that", partial(ls, min(50, count)), runs=1)
    if name == "PostgreSQL":
        with psycopg.connect(location) as connection:
            connection.execute(_SET_METADATA, (json.dumps(project),))
        execute(location, "VACUUM ANALYZE")
    await row("a host's start", start)
    async with harness.Host(location, lambda _: agent, resume=False) as host:
        await row("one scan", partial(unfinished, host.store))
    await row("`harness ls`, 50 rows, with Python's start", partial(ls, min(50, count)))
    mine = min(50, len(range(0, count, USERS)))
    await row("the same, for one user", partial(ls, mine, "--meta", "user=user-0"))
    await row(f"the same, on a terminal, for one project of {USERS:,}", partial(table, mine))


_SET_METADATA = f"""
UPDATE harness.sessions SET metadata = ARRAY['["user", "user-' || mod(id::bigint, {USERS}) || '"]'],
    workspace = CASE mod(id::bigint, {USERS}) WHEN 0 THEN %s
        ELSE '"/srv/' || mod(id::bigint, {USERS}) || '"' END
"""
"""As this release would have written it. The rows of release 0.1.0 have no metadata."""


async def _template() -> list[Commit]:
    store = harness.MemoryStore()
    await harness.Agent(ScriptedModel(["It ships today."]), store=store).run(
        "Where is my order?", session="s"
    )
    return [commit async for commit in store.read("s")]


def _logs(template: Sequence[Commit], count: int, project: str) -> Iterator[tuple[str, list[Commit]]]:
    for number in range(count):
        name = f"{number:024}"
        created = Created(cache_key_for(name), "nonce", metadata={"user": f"user-{number % USERS}"})
        first, *others = (evolve(commit, at=commit.at - number * 7919 % count) for commit in template)
        setup = first.records[1]
        assert isinstance(setup, Setup)
        setup = evolve(setup, workspace=f"/srv/{number % USERS}" if number % USERS else project)
        yield name, [evolve(first, records=(created, setup, *first.records[2:])), *others]


def _fill_files(folder: Path, logs: Iterator[tuple[str, list[Commit]]]) -> None:
    for name, commits in logs:
        lines = [framing.header(name)]
        tip = framing.origin(lines[0])
        for commit in commits:
            tip, line = framing.extend(tip, commit)
            lines.append(line)
        (folder / f"{name}.jsonl").write_bytes(b"".join(lines))


def _fill_postgres(url: str, template: Sequence[Commit], count: int) -> None:
    trio.run(open_store(url).sessions)
    last = template[-1]
    with psycopg.connect(url) as connection:
        connection.execute(
            "INSERT INTO harness.sessions (id, log, format, expires, last_seq, updated, closed) "
            "SELECT lpad(n::text, 24, '0'), 1, 1, now(), %s, %s - mod(n::bigint * 7919, %s), 'done' "
            "FROM generate_series(0, %s::integer - 1) n",
            (last.last_seq, last.at, count, count),
        )
        for commit in template:
            copies = "INSERT INTO harness.commits SELECT id, log, %s, %s FROM harness.sessions"
            connection.execute(copies, (commit.last_seq, encode_commit(commit)))
    execute(url, "VACUUM ANALYZE")


def _cpu_with_children(pid: str) -> float:
    time.sleep(0.1)  # Until the server has reaped the processes of closed connections.
    ticks = 0
    for each in [*Path(f"/proc/{pid}/task/{pid}/children").read_text().split(), pid]:
        try:
            ticks += sum(map(int, Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()[11:15]))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return ticks / os.sysconf("SC_CLK_TCK")
