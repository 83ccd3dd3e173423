"""`python -m benchmarks overhead`."""

import json
import os
import platform
import resource
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import click
import trio
from attrs import asdict

from benchmarks.overhead import install, report, subjects
from benchmarks.overhead.bench import SMALL, Bench, Failed, Sizes
from benchmarks.overhead.isolation import keep_to_loopback
from benchmarks.overhead.measures import MEASURES
from benchmarks.overhead.profiles import profile
from benchmarks.overhead.report import Results
from benchmarks.overhead.server import serving
from benchmarks.overhead.targets import judge
from harness.util.exceptions import ungrouped


@click.command()
@click.option(
    "--peers", is_flag=True, help=f"Also run {', '.join(install.PINS)}, installing them if need be."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every run's figures.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(MEASURES), case_sensitive=False),
    help="Take only this measure. May be repeated.",
)
@click.option(
    "--runs", type=click.IntRange(1), default=5, show_default=True, help="Runs of each subject, interleaved."
)
@click.option(
    "--allowance",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="Seconds per subject and measure, except turns. Every subject gets 3 runs; inf means no limit.",
)
@click.option("--small", is_flag=True, help="Use tiny sizes as a smoke test. Targets are not checked.")
@click.option(
    "--profile", "profile_all", is_flag=True, help="Profile every measure, not only those that miss."
)
@click.option(
    "--from", "saved", type=click.File("rb"), help="Read results saved from --json instead of measuring."
)
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, writable=True, path_type=Path),
    help="Write the measures' tables into this page, and their plots into images/ beside it.",
)
@click.option(
    "--cache",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=install.CACHE,
    help="Directory for the peers, temporary logs and latest.json. Defaults to your cache directory.",
)
@click.option(
    "--stored",
    type=click.IntRange(1),
    metavar="N",
    help="Instead, measure a host's start, its scan and `harness ls` with N stored sessions, such as 100000.",
)
def command(
    peers: bool,
    as_json: bool,
    only: Sequence[str],
    runs: int,
    allowance: float,
    small: bool,
    profile_all: bool,
    saved: IO[bytes] | None,
    page: Path | None,
    cache: Path,
    stored: int | None,
) -> None:
    """Measure time, memory and disk use against a bare loop and the peers.

    Exits with status 1 if a measurement could not be taken. A missed target is not an error.
    """
    if stored:
        import_module("benchmarks.overhead.stored").report(stored, runs, cache)  # It alone needs PostgreSQL.
        return
    names = [name for name in MEASURES if name in only or not only]
    if page:  # Report missing dependencies now, not after the run.
        report.filled(page.read_text("utf-8"), dict.fromkeys(["targets", "peers", *names], ""))
        if not find_spec("matplotlib"):
            raise click.ClickException("--page needs matplotlib, for the plots")
    if saved:
        results = _read(saved)
    else:
        _get_ready(peers, cache)
        sizes = SMALL if small else Sizes()
        with ungrouped():
            results = trio.run(_measure, names, peers, sizes, runs, allowance, profile_all, cache)
        (cache / "latest.json").write_text(json.dumps(results))
    click.echo(json.dumps(results) if as_json else report.text(results))
    if page:
        _write_docs(results, page)
    if results["failures"]:
        raise click.ClickException("\n".join(results["failures"]))


def _get_ready(peers: bool, cache: Path) -> None:
    if sys.platform != "linux":
        raise click.ClickException("this benchmark reads /proc, so it needs Linux")
    cache.mkdir(parents=True, exist_ok=True)
    if peers:
        for peer in reversed(install.PINS):  # Start with the peers that need Node, which may be missing.
            install.install(peer, cache)
        keep_to_loopback()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))


async def _measure(
    names: Sequence[str],
    peers: bool,
    sizes: Sizes,
    runs: int,
    allowance: float,
    profile_all: bool,
    cache: Path,
) -> Results:
    results: Results = {"machine": _machine(), "peers": install.PINS if peers else {}, "sizes": asdict(sizes)}
    results |= {"measures": {}, "targets": [], "profiles": {}, "failures": []}
    everyone = [*subjects.floors(), *subjects.ours(), *(subjects.peers(cache) if peers else ())]
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache, ignore_cleanup_errors=True) as scratch:
        async with serving() as server:
            for number, name in enumerate(names, 1):
                click.echo(f"[{number}/{len(names)}] {report.title(results, name)}", err=True)
                bench = Bench(server, everyone, Path(scratch), sizes, runs, allowance)
                try:
                    rows = results["measures"][name] = await MEASURES[name].take(bench)
                    results["targets"] += (verdicts := judge(name, rows) if sizes == Sizes() else [])
                    if MEASURES[name].profiled and (
                        profile_all or any(v["verdict"] == "missed" for v in verdicts)
                    ):
                        results["profiles"][name] = await profile(MEASURES[name], bench)
                except Failed as failure:
                    results["failures"].append(f"{name}: {failure}")
                results["failures"] += (f"{name}: {why}" for why in bench.failures.values())
    return results


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}"
    return f"{cores}, Linux, Python {platform.python_version()}"


def _read(saved: IO[bytes]) -> Results:
    try:
        results: Results = json.load(saved)
        report.text(results)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise click.ClickException(f"{saved.name} is not what --json prints ({error!r})") from error
    return results


def _write_docs(results: Results, page: Path) -> None:
    from benchmarks.overhead.plots import draw

    old = page.read_text("utf-8")
    parts = report.sections(results, old)
    for name, path in draw(results, page.parent / "images"):
        parts[name] += f"\n\n![{report.title(results, name)}](images/{path.name})"
    page.write_text(report.filled(old, parts), "utf-8")
