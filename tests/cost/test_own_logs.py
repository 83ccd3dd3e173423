import attrs
import pytest
import trio
from pytest import approx

import harness
from benchmarks.cost.sheets import SHEETS
from harness.cost.billing import bill
from harness.cost.replay import Loop, replay
from harness.cost.workload import Call, Step, Workload
from harness.protocols import Reply, Text
from harness.testing import ScriptedModel, call
from tests.cost.logs import counts, invoke, replayed, surveyed


def paid(content, cost, prompt=4000):
    part = Text(content) if isinstance(content, str) else content
    return Reply((part,), usage=harness.Usage(input=prompt, output=100), cost=cost)


@pytest.fixture
def store(tmp_path):
    store = harness.FileStore(tmp_path / "store")
    helper = harness.Agent(ScriptedModel([paid("hush", 0.5, 1000)]))
    model = ScriptedModel([paid(call("hush", task="hush"), 1), paid("hush", 2)])
    agent = harness.Agent(model, instructions="hush", tools=[helper.as_tool("hush", "hush")], store=store)
    assert agent.run_sync("hush", session="main").cost == 3.5
    return store


def test_a_session_costs_what_it_reported_by_id_by_file_and_by_folder(store):
    by_id = ["main", "--store", store.path]
    for arguments in (by_id, [store.path / "main.jsonl"], [store.path], [store.path, *by_id]):
        recorded = surveyed(*arguments)["recorded"]
        assert (counts(recorded), recorded["dollars"]) == ((3, 9000, 0, 300), 3.5)
        assert recorded["subagents"]["dollars"] == 0.5
        assert sum(recorded["by_cause"].values()) == approx(3.5)


def test_a_log_without_its_subagents_still_has_their_bill(store, tmp_path):
    alone = tmp_path / "my log (1).txt"
    alone.write_bytes((store.path / "main.jsonl").read_bytes())
    recorded = surveyed(alone)["recorded"]
    assert (recorded["dollars"], recorded["subagents"]["dollars"]) == (3.5, 0.5)


def test_a_fork_pays_only_for_its_own_requests(store):
    trio.run(lambda: harness.fork(store, "main", session="fork"))
    harness.Agent(ScriptedModel([paid("again", 4)]), store=store).run_sync("More", session="fork")
    assert surveyed("fork", "--store", store.path)["recorded"]["dollars"] == 4
    assert surveyed(store.path)["recorded"]["dollars"] == 7.5


def test_a_model_without_a_price_is_replayed_only_on_a_named_one_and_no_text_is_shown(store):
    assert "--model" in invoke(store.path).stdout
    found = replayed(store.path, "-m", "anthropic/claude-opus-4-8")
    assert found["estimate"]["policies"]["blocking"]["requests"] == 3
    assert "hush" not in str(found)


def test_a_newer_record_is_skipped_and_damage_keeps_what_came_before_it(store):
    path = store.path / "main.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    lines.insert(-1, '{"seq":90,"at":1,"records":[{"type":"hush"}]}\n')
    path.write_text("".join(lines))
    by_file, by_id = surveyed(path), surveyed("main", "--store", store.path)
    assert (by_file["recorded"]["dollars"], by_file["skipped"]["unknown_records"]) == (3.5, 1)
    assert by_id["recorded"]["dollars"] >= 1.5
    assert by_id["skipped"]["damaged_records"] == 1


def test_a_session_that_evicted_and_refreshed_keeps_its_bill_and_replays_without_them(tmp_path):
    steps = [Step(model_s=5, output_tokens=200, calls=(Call(400 * (n == 20), 8000),)) for n in range(30)]
    workload, sheet = Workload(9000, (*steps, Step(model_s=5, output_tokens=50))), SHEETS[0]
    store, loop = harness.MemoryStore(), Loop(harness.Settings(), ending="closed at each rest")
    original = bill(replay(workload, loop, sheet, store), sheet)
    assert {"summary", "refresh"} <= original.spent_on.keys()
    trio.run(harness.copy_session, store, harness.FileStore(tmp_path), "replay")
    found = replayed(tmp_path, "-m", sheet.model)
    assert found["recorded"]["tokens"] == attrs.asdict(original.usage)
    assert found["estimate"]["recorded"]["dollars"] == approx(original.dollars)
    assert found["estimate"]["policies"]["default-run"]["dollars"] == approx(original.dollars, rel=0.02)
    assert found["estimate"]["policies"]["blocking"]["requests"] == 31
