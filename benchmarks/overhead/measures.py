"""The measures by name, and how each is shown."""

from collections.abc import Awaitable, Callable, Mapping

from attrs import frozen

from benchmarks.overhead import behaviour, resting, timed
from benchmarks.overhead.bench import Bench, Rows


@frozen
class Measure:
    take: Callable[[Bench], Awaitable[Rows]]
    title: str
    """Filled in from `Sizes`."""
    columns: Mapping[str, str]
    """From a figure's name to its heading."""
    profiled: bool = True


RUNS = {"runs": "Runs"}
MEASURES = {
    "start": Measure(timed.start, "Start to first request", {"seconds": "Seconds", **RUNS}),
    "turns": Measure(
        timed.turns,
        "{turns:,} turns in one session",
        {
            "cpu": "CPU s",
            "process_cpu": "CPU s, with start-up",
            "seconds": "Wall s",
            "disk_mb": "Disk MB",
            "snapshot_mb": "Of it, snapshot",
            "transcript_mb": "Transcript MB",
            **RUNS,
        },
    ),
    "paced": Measure(
        timed.paced,
        "{paced_turns:,} turns with paced streaming",
        {"cpu": "CPU s", "median_turn_cpu_ms": "Median CPU ms a turn"},
    ),
    "sessions": Measure(
        timed.sessions,
        "{sessions:,} sessions of {session_turns} turns in one process",
        {"turns_a_second": "Turns a second", "peak_mb": "Peak memory MB", **RUNS},
    ),
    "idle": Measure(
        timed.idle,
        "{idle_sessions:,} idle sessions",
        {"memory_mb": "Memory MB", "cpu_percent": "CPU, % of a core"},
    ),
    "shell": Measure(
        timed.shell, "A shell turn", {"median_ms": "Median ms", "p90_ms": "90th percentile ms", **RUNS}
    ),
    "resume": Measure(
        timed.resume,
        "Resuming, up to {resume_turns:,} turns",
        {"turns": "Turns", "log_mb": "Log MB", "seconds": "Seconds"},
    ),
    "message": Measure(
        resting.message,
        "A message to a resting session",
        {
            "short_ms": "Short, ms",
            "long_ms": "Long, ms",
            "ratio": "Ratio",
            "short_kb": "Short request, kB",
            "long_kb": "Long request, kB",
            **RUNS,
        },
        profiled=False,
    ),
    "crash": Measure(
        behaviour.crash,
        "After kill -9",
        {
            "prompt_kept": "Prompt kept",
            "ended_call": "A call that had ended",
            "running_call": "A running call",
        },
        profiled=False,
    ),
    "wait": Measure(
        behaviour.wait,
        "Requests for one {command_seconds:g} s command",
        {"default": "Default waits", "best": "Best waits"},
        profiled=False,
    ),
}
