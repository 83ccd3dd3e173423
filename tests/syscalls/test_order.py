"""On the real disk, whatever the harness promises or cannot undo comes after the sync that it depends on.

The simulator replaces the disk, and `kill -9` keeps the page cache, so no other test sees a missing sync.
"""

import os
from pathlib import Path

import pytest
from attrs import evolve

import harness
from tests.syscalls.rules import Judge
from tests.syscalls.tracing import trace_scenario, why_not

RULES = {
    *("an input is acknowledged", "a relayed input is acknowledged", "a duplicate is acknowledged"),
    *("a request leaves", "a function starts", "a command starts", "work is claimed"),
    *("a result is returned", "a command's folder is emptied"),
    "a blob is stored",
    *("a log names a blob", "a new log names a blob", "a blob is removed", "a log is removed"),
    *("a session is acquired", "a session is created", "a session is deleted"),
    *("an append has failed", "a torn tail is cut", "a file gets its name"),
    *("a log says that a file is saved", "a file is replaced", "a file is restored"),
    *("a staged file is claimed", "a staged file is dropped"),
}


@pytest.fixture
def traced(tmp_path):
    if problem := why_not():
        (pytest.fail if os.environ.get("HARNESS_TEST_SERVERS") else pytest.skip)(problem)
    return tmp_path, trace_scenario(tmp_path, Path(harness.__file__).parents[1])


def test_write_sync_and_promise_come_in_that_order(traced):
    root, calls = traced
    judge = Judge(root, calls)
    assert not judge.breaches, "\n".join(judge.breaches)
    assert judge.checked.keys() == RULES

    # Each rule can fail: had no sync returned until the end, all of them would be broken.
    late = [evolve(call, ended=calls[-1].ended + 1) if call.name.endswith("sync") else call for call in calls]
    assert {breach.partition(":")[0] for breach in Judge(root, late).breaches} == RULES
