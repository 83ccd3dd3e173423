import json
import subprocess
import sys
from pathlib import Path


def test_more_sessions_wait_than_a_host_has_slots_and_they_hold_nothing():
    command = [sys.executable, "-m", "benchmarks", "waiting", "--sessions", "210", "--idle", "0.2"]
    counts = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    del counts["newcomer_seconds"]
    assert counts == {
        "waiting": 210,
        "sessions_in_memory": 0,
        "tasks_added": 0,
        "requests_while_idle": 0,
        "openings_while_idle": 0,
        "newcomers_answered": 1,
        "answered_with_their_own_result": 210,
        "requests": 421,
    }
