"""Stops a batch with a real SIGINT while its tools run, and runs it again."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

STYLES = ("trio", "threads", "asyncio")
TIMEOUT = 120


def measure(folder: Path, style: str, sessions: int, seed: int) -> tuple[dict[str, int], dict[str, int]]:
    """Return what was done, and the breaches."""
    folder.mkdir()
    (calls := folder / "calls").touch()
    stop_at = random.Random(f"{style}/{seed}").randint(1, sessions * 3 // 4)

    def start() -> "subprocess.Popen[bytes]":
        with open(folder / "errors", "ab") as errors:
            return subprocess.Popen(
                [sys.executable, "-m", "benchmarks.outages.batch_program", style, str(sessions)],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
                stdout=subprocess.PIPE,
                stderr=errors,
            )

    # A background job inherits an ignored SIGINT, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    first = start()
    while len(calls.read_text().split()) < stop_at and first.poll() is None:
        time.sleep(0.005)
    first.send_signal(signal.SIGINT)
    stopped = _output(first) == b"" and first.returncode != -signal.SIGKILL
    answers = json.loads(_output(start()) or "[]")
    right = sum(answer == str(number**2) for number, answer in enumerate(answers))
    happened = {"sessions": sessions, "calls that ran again": len(calls.read_text().split()) - sessions}
    return happened, {
        "wrong or missing answers": sessions - right,
        "batches that Ctrl-C did not stop": int(not stopped),
    }


def _output(process: "subprocess.Popen[bytes]") -> bytes:
    try:
        return process.communicate(timeout=TIMEOUT)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        return process.communicate()[0]
