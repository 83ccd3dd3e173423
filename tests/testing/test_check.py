"""`harness check` and `audit`, on real logs and on logs that no session would write."""

import json

import pytest
import trio
from attrs import evolve
from click.testing import CliRunner

import harness
from harness.cli import cli
from harness.logs.locking import lock_log
from harness.logs.snapshots import save_snapshot
from harness.records.inputs import Input
from harness.records.log import Closed, Commit, ToolCallStatus, Turn
from harness.records.operations import Operation, Transition
from harness.testing import ScriptedModel, audit, call


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@pytest.fixture
def folder(tmp_path):
    model = ScriptedModel([call("add", a=1, b=2), "3", "Again 3"])
    agent = harness.Agent(model, tools=[add], store=tmp_path)
    agent.run_sync("Add.", session="s")
    agent.run_sync("Add.", session="s")
    return tmp_path


def check(folder, *arguments):
    return CliRunner().invoke(cli, ["check", *arguments, "--store", str(folder)])


def test_a_sound_log_passes_and_says_what_was_skipped(folder):
    result = check(folder, "s")
    verdicts = {line.split()[1]: line.split()[0] for line in result.output.splitlines()}
    assert result.exit_code == 0
    assert len(verdicts) == 19
    skipped = [name for name, verdict in verdicts.items() if verdict != "ok"]
    assert skipped == ["durable_ack", "single_writer", "snapshot_equal"]


def test_a_fork_passes(folder):
    trio.run(lambda: harness.fork(harness.FileStore(folder), "s", turn=1, session="f"))
    assert check(folder, "f").exit_code == 0


def test_a_changed_byte_is_a_breach_of_append_only(folder):
    log = folder / "s.jsonl"
    log.write_bytes(log.read_bytes().replace(b'"text":"3"', b'"text":"4"', 1))
    result = check(folder, "s", "--json")
    rows = [json.loads(line) for line in result.output.splitlines()]
    assert result.exit_code == 1
    assert [row["guarantee"] for row in rows if row["verdict"] == "breached"] == ["append_only"]


async def test_a_snapshot_that_is_not_the_log_s_state_is_a_breach(folder):
    store = harness.FileStore(folder)
    *_, last = [commit async for commit in store.read("s")]
    for extra, expected in ((0, []), (1, ["snapshot_equal"])):
        async with lock_log(store, "s", create=False) as log:
            log.state.budget.turns += extra
            await save_snapshot(store, log.owner, log.state, last)
        found = await audit(store, "s")
        assert "snapshot_equal" in found.checked
        assert [each.guarantee for each in found.breaches] == expected
    assert found.breaches[0].message.endswith("differs from a full replay in budget")


def test_an_unknown_session_is_an_error(folder):
    assert isinstance(check(folder, "nobody").exception, harness.SessionNotFound)


def twice(kind, **fields):
    def change(record):
        wanted = isinstance(record, kind) and all(getattr(record, k) == v for k, v in fields.items())
        return [record, record] if wanted else [record]

    return change


FORGERIES = {
    "input_once": twice(Input),
    "result_once": twice(ToolCallStatus, status="completed"),
    "effect_once": twice(Transition, status="awaiting"),
    "legal_transitions": twice(Transition, status="completed"),
    "commit_before_effect": lambda record: [] if isinstance(record, Operation) else [record],
    "no_idle_turn": lambda record: [Turn(9), record] if isinstance(record, Closed) else [record],
    "progress": lambda record: [record, Closed("done")] if isinstance(record, Input) else [record],
    "replay_equal": lambda record: [] if isinstance(record, Turn) else [record],
    "valid_request": lambda r: [evolve(r, tools=r.tools * 2)] if hasattr(r, "tools") else [r],
}


@pytest.mark.parametrize("guarantee", FORGERIES)
def test_a_forged_log_is_caught(folder, guarantee):
    store = harness.FileStore(folder)

    async def forged():
        seq = 1
        async for commit in store.read("s"):
            if records := tuple(new for record in commit.records for new in FORGERIES[guarantee](record)):
                yield Commit(seq, commit.at, records)
                seq += len(records)

    trio.run(store.create, "forged", forged())
    assert guarantee in {breach.guarantee for breach in trio.run(audit, store, "forged").breaches}
    result = check(folder, "forged")
    assert result.exit_code == 1
    assert f"breached  {guarantee}" in result.output
