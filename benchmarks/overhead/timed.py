"""The measures of time, memory and disk. Each runs alone."""

import shutil
import statistics
from itertools import pairwise
from pathlib import Path

from attrs import evolve

from benchmarks.overhead.bench import DONE, Bench, Row, Rows, repeating
from benchmarks.overhead.programs.common import Job
from benchmarks.overhead.server import Said, Script
from benchmarks.overhead.subjects import FLOOR, LEAN_FLOOR, OURS, HarnessCommand, Subject
from harness.records.content import Text
from harness.testing import call

MB = 10**6
ECHO = "echo result-$((6 * 7))"
PACE = 0.002
PACED_TEXT = Text("word" * 48)
LONG_RUNS = 3
"""The most runs of the measures that take longest."""
RESUME_WINDOW = 128_000
WITH_MOUNTS = "harness run, with mounts"


def fetching(turn: int) -> Said:
    return (call("fetch", page=turn),)


def disk_bytes(folder: Path, pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in (folder / "state").rglob(pattern) if path.is_file())


async def turns(bench: Bench) -> Rows:
    """Its targets are for the median of every run, so the allowance does not apply."""
    size = bench.sizes.turns

    async def once(subject: Subject, folder: Path) -> Row:
        run = await bench.finish(subject, Job(), folder, repeating(size, fetching), size + 1)
        report = run.report()
        return {
            "cpu": report["cpu"],
            "process_cpu": report["process_cpu"],
            "seconds": report["seconds"],
            "disk_mb": disk_bytes(folder) / MB,
            "snapshot_mb": disk_bytes(folder, "*.snapshot") / MB,
            "transcript_mb": len(run.line.last_body) / MB,
            "turn_cpu_ms": [1000 * (then - now) for now, then in pairwise(report["cpu_at_calls"])],
        }

    return await bench.interleaved(bench.of_kind("floor", "library"), once, bench.runs, cut_short=False)


async def paced(bench: Bench) -> Rows:
    size = bench.sizes.paced_turns
    script = repeating(size, lambda turn: (PACED_TEXT, *fetching(turn)))

    async def once(subject: Subject, folder: Path) -> Row:
        report = (await bench.finish(subject, Job(stream=True), folder, script, size + 1, PACE)).report()
        each = statistics.median(then - now for now, then in pairwise(report["cpu_at_calls"]))
        return {"cpu": report["cpu"], "median_turn_cpu_ms": 1000 * each}

    subjects = [subject for subject in bench.of_kind("floor", "library") if subject.name != LEAN_FLOOR]
    return await bench.interleaved(subjects, once, 1)


async def start(bench: Bench) -> Rows:
    async def once(subject: Subject, folder: Path) -> Row:
        run = await bench.finish(subject, Job(), folder, repeating(0, fetching), 1)
        return {"seconds": run.line.asked[0] - run.started}

    subjects = [each for each in bench.of_kind("floor", "library", "command") if each.name != LEAN_FLOOR]
    await bench.interleaved(subjects, once, 1)  # This compiles bytecode, and fills the page cache.
    return await bench.interleaved(subjects, once, bench.runs)


async def sessions(bench: Bench) -> Rows:
    count, size = bench.sizes.sessions, bench.sizes.session_turns

    async def once(subject: Subject, folder: Path) -> Row:
        run = await bench.finish(subject, Job(count), folder, repeating(size, fetching), count * (size + 1))
        report = run.report()
        return {
            "turns_a_second": len(run.line.asked) / report["seconds"],
            "peak_mb": report["peak_memory"] / MB,
        }

    return await bench.interleaved(bench.of_kind("floor", "library"), once, min(bench.runs, LONG_RUNS))


async def idle(bench: Bench) -> Rows:
    sizes = bench.sizes
    job = Job(sizes.idle_sessions, settle=sizes.settle_seconds, idle=sizes.idle_seconds)

    async def once(subject: Subject, folder: Path) -> Row:
        report = (await bench.finish(subject, job, folder, repeating(1, fetching), 2 * job.sessions)).report()
        return {"memory_mb": report["memory"] / MB, "cpu_percent": 100 * report["cpu"] / report["seconds"]}

    return await bench.side_by_side(_floor_and_ours(bench), once)


async def shell(bench: Bench) -> Rows:
    size = bench.sizes.shell_turns

    async def once(subject: Subject, folder: Path) -> Row:
        # The harness stops a model that only repeats one call.
        script = repeating(size, lambda turn: (subject.run(f"{ECHO} {turn}"),))
        line = (await bench.finish(subject, Job(shell=True), folder, script, size + 1)).line
        waits = [
            1000 * (asked - answered) for answered, asked in zip(line.answered, line.asked[1:], strict=False)
        ]
        return {
            "median_ms": statistics.median(waits),
            "p90_ms": statistics.quantiles(waits, n=10, method="inclusive")[-1],
        }

    subjects: list[Subject] = []
    for each in bench.subjects:
        if isinstance(each, HarnessCommand):
            subjects += each.in_project(), evolve(each, name=WITH_MOUNTS)
        elif each.kind == "command" or each.name == FLOOR:
            subjects.append(each)
    return await bench.interleaved(subjects, once, bench.runs)


async def resume(bench: Bench) -> Rows:
    """One real session grows, and is copied at each length. A fresh process replays each copy."""
    most = bench.sizes.resume_turns
    lengths, job = [1, most // 4, most // 2, most], Job(resume=True, window=RESUME_WINDOW)
    (ours,) = [subject for subject in bench.subjects if subject.name == OURS]

    no_snapshot = shutil.ignore_patterns("*.snapshot")

    async def resumed(subject: Subject, log: Path) -> float:
        with bench.folder() as folder:
            shutil.copytree(log, folder / "state", dirs_exist_ok=True, ignore=no_snapshot)
            run = await bench.finish(subject, job, folder, _counting(0, 0), None)
            return float(run.report()["seconds"])

    with bench.folder() as grown:
        sizes = []
        for done, length in pairwise([0, *lengths]):
            run = await bench.finish(ours, job, grown, _counting(done, length), None)
            if (calls := len(run.report()["cpu_at_calls"])) != length - done:
                raise run.failed(f"made {calls} calls, not {length - done}")
            shutil.copytree(grown / "state", grown / str(length))
            sizes.append(disk_bytes(grown) / MB)

        async def once(subject: Subject, _: Path) -> Row:
            return {"seconds": [await resumed(subject, grown / str(length)) for length in lengths]}

        rows = await bench.interleaved(_floor_and_ours(bench), once, min(bench.runs, LONG_RUNS))
    return {name: row | {"turns": lengths, "log_mb": sizes} for name, row in rows.items()}


def _counting(first: int, end: int) -> Script:
    """For a session that compacts, whose requests do not show how far it has come."""
    remaining = iter(range(first, end))

    def script(body: bytes) -> tuple[int, Said]:
        if b'"tool_choice":"none"' in body:
            return 0, (Text("Many pages were fetched."),)
        turn = next(remaining, None)
        return (end, DONE) if turn is None else (turn, fetching(turn))

    return script


def _floor_and_ours(bench: Bench) -> list[Subject]:
    return [subject for subject in bench.subjects if subject.name in (FLOOR, OURS)]
