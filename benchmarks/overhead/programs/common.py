"""The job, tools and report that every program shares. Uses only the standard library."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

MODEL = "gpt-5.5"
PROMPT = "Carry out the errand."
AGAIN = "Go on."
MARK = "result-42"
"""In every result and nowhere else, so the server can count the results that a request holds."""
PAGE = (MARK + " All work and no play." * 50)[:1024]
NO_LIMIT = 10**6
"""A limit on turns and on seconds. A busy event loop can miss the 5 s connect timeout of OpenAI's client."""


class Job(NamedTuple):
    sessions: int = 1
    stream: bool = False
    """Read replies as they come. Otherwise a program takes them whole, if it can."""
    shell: bool = False
    """Offer `shell`, and not `fetch`."""
    resume: bool = False
    window: int | None = None
    settle: float = 0
    idle: float = 0
    """Keep the sessions open, and after `settle` seconds measure only this many more."""

    @property
    def prompt(self) -> str:
        return AGAIN if self.resume else PROMPT


def given() -> Job:
    return Job(*json.loads(sys.argv[1]))


_cpu_at_calls: list[float] = []


async def fetch(page: int) -> str:
    """Fetch a page."""
    _cpu_at_calls.append(time.process_time())
    return PAGE


def shell(command: str) -> str:
    """Run a shell command."""
    return subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def measured() -> Iterator[None]:
    """Print the block's resource use. CPU time covers all threads, and includes kernel time."""
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    seconds, process_cpu = time.perf_counter() - wall, time.process_time()
    # `ru_maxrss` would start from the parent's.
    with open("/proc/self/status") as status:
        sizes = {line.split()[0]: int(line.split()[1]) * 1024 for line in status if line.startswith("Vm")}
    report = {
        "seconds": seconds,
        "cpu": process_cpu - cpu,
        "process_cpu": process_cpu,
        "memory": sizes["VmRSS:"],
        "peak_memory": sizes["VmHWM:"],
        "cpu_at_calls": [at - cpu for at in _cpu_at_calls],
    }
    print(json.dumps(report))
