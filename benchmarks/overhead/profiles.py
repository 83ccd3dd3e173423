"""Profiles the harness's process. This is a separate run, because profiling slows the process."""

import pstats
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from attrs import evolve

from benchmarks.overhead.bench import ROOT, Bench, Failed
from benchmarks.overhead.measures import Measure
from benchmarks.overhead.subjects import ours

SHOWN = 15


async def profile(measure: Measure, bench: Bench) -> dict[str, Any]:
    """Profile the measure's last process: the library's, unless the measure runs only the command."""
    with bench.folder() as folder:
        subjects = [
            evolve(
                each,
                launcher=(each.launcher[0], "-m", "cProfile", "-o", folder / each.name, *each.launcher[1:]),
            )
            for each in ours()
        ]
        watched = evolve(bench, subjects=subjects, runs=1)
        rows = await measure.take(watched)
        if watched.failures:
            raise Failed(f"under the profiler, {min(watched.failures.values())}")
        subject = next(iter(rows))
        entries = pstats.Stats(str(folder / subject)).stats.items()  # type: ignore[attr-defined]
    functions = [
        {"function": f"{_module(file)}:{name}" if file != "~" else name, "calls": calls, "seconds": own}
        for (file, _, name), (_, calls, own, _, _) in entries
        if "select.epoll" not in name  # Waiting is not work.
    ]
    packages: Counter[str] = Counter()
    for each in functions:
        name = each["function"]
        packages["built-in" if name.startswith("<") else name.replace(":", ".").split(".")[0]] += each[
            "seconds"
        ]
    return {
        "subject": subject,
        "seconds": packages.total(),
        "packages": dict(packages.most_common(8)),
        "functions": sorted(functions, key=lambda each: -each["seconds"])[:SHOWN],
    }


def _module(file: str) -> str:
    """A name that does not depend on where things are installed."""
    if not file or file.startswith("<"):
        return file.removeprefix("<frozen ").strip("<>").partition(" ")[0] or "generated"
    path = Path(file).with_suffix("")
    roots = [root for root in (ROOT, *map(Path, sys.path)) if path.is_relative_to(root)]
    parts = min((path.relative_to(root).parts for root in roots), key=len, default=(path.name,))
    return ".".join(parts)
