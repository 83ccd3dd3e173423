import copy

import pytest
from pytest import approx

from harness.cost import shaping
from harness.cost.pricing import model_of
from harness.cost.readers import read_file
from harness.cost.workload import Call
from tests.cost.logs import OPUS, START, Claude, Codex, Pi, counts, surveyed


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def workload_of(path):
    return shaping.whole(read_file(path), "log")


def test_a_streamed_reply_counts_once_with_its_last_count_and_each_write_at_its_own_price(path):
    log = Claude()
    log.user()
    log.reply(0, 30_000, 400, "Bash", cache_creation={"ephemeral_1h_input_tokens": 10_000})
    log.result()
    log.reply(30_000, 1000, 200, input_tokens=8)
    log.reply(0, 0, 0, model="<synthetic>")
    log.records += log.records[1:4]
    recorded = surveyed(log.save(path))["recorded"]
    assert counts(recorded) == (2, 61_008, 30_000, 600)
    assert recorded["dollars"] == approx(
        (21_000 * 6.25 + 10_000 * 10 + 30_000 * 0.5 + 8 * 5 + 600 * 25) / 1e6
    )


def test_sizes_come_from_the_prompts_growth_and_a_slow_edit_was_waiting_for_approval(path):
    log = Claude()
    log.user()
    log.reply(0, 10_000, 100, "Bash")
    log.result("x" * 4000, after=70)
    log.reply(10_000, 1600, 50, "Edit")
    log.result(after=600)
    log.reply(11_600, 80, 20)
    log.user("y" * 400, after=90)
    log.reply(11_680, 150, 20)
    made = workload_of(log.save(path))
    assert made.prompt_tokens == 10_000
    assert [step.calls for step in made.steps] == [(Call(70, 1500),), (Call(0, 30),), (), ()]
    assert [(step.user_wait_s, step.user_tokens) for step in made.steps[2:]] == [(600, 0), (90, 130)]
    assert [step.model_s for step in made.steps] == [3, 3, 2, 2]


def test_output_that_was_logged_before_it_was_counted_is_reported_apart(path):
    log = Claude()
    log.user()
    log.reply(0, 5000, 2, "Write", {"content": "x" * 8000}, stop=None)
    found = surveyed(log.save(path))
    assert found["recorded"]["output_tokens"] == 2
    assert found["missing"]["unfinished_dollars"] == approx(2000 * 25 / 1e6, rel=0.02)


def test_an_advisor_and_a_servers_summary_are_billed_beside_the_reply(path):
    log = Claude()
    log.user()
    parts = [
        {"type": "compaction", "input_tokens": 3000, "output_tokens": 300},
        {"type": "message", "input_tokens": 100, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-opus-5-5", "input_tokens": 900, "output_tokens": 90},
        {"type": "message", "input_tokens": 200, "output_tokens": 20},
    ]
    log.reply(0, 0, 30, input_tokens=300, iterations=parts)
    models = surveyed(log.save(path))["recorded"]["by_model"]
    assert counts(models[f"anthropic/{OPUS}"]) == (3, 3300, 0, 330)
    assert counts(models["anthropic/claude-opus-5-5"]) == (1, 900, 0, 90)


@pytest.mark.parametrize("where", ["its own file", "the same file", "progress", "progress and its own file"])
def test_a_subagent_counts_once_wherever_it_is_logged_and_stays_out_of_the_main_conversation(path, where):
    child = Claude("child")
    child.agent = "a1"
    child.user()
    child.reply(0, 7000, 70)
    log = Claude()
    log.user()
    log.reply(0, 20_000, 100, "Task")
    if "own file" in where:
        child.save(path.parent / "log" / "subagents" / "agent-a1.jsonl")
    if where == "the same file":
        log.records += child.records
    for each in child.records[: 2 if "own file" in where else 3] if "progress" in where else ():
        log.line("progress", data={"type": "agent_progress", "agentId": "a1", "message": each})
    log.result(toolUseResult={"agentId": "a1", "usage": {"output_tokens": 70}})
    log.reply(20_000, 200, 10, "Task")
    log.result(toolUseResult={"agentId": "lost"})
    found = surveyed(log.save(path))
    assert counts(found["recorded"]) == (3, 47_200, 20_000, 180)
    assert counts(found["recorded"]["subagents"]) == (1, 7000, 0, 70)
    assert found["missing"]["subagent_logs"] == 1
    assert [step.output_tokens for step in workload_of(path).steps] == [100, 10]


@pytest.mark.parametrize("program", [Claude, Pi])
def test_every_branch_is_paid_for_and_continues_from_where_it_began(path, program):
    log = program()
    log.user()
    log.reply(0, 5000, 11)
    fork = log.tip
    log.user()
    log.reply(5000, 9000, 22)
    log.tip = fork
    log.user()
    log.reply(5000, 40, 33)
    assert surveyed(log.save(path))["recorded"]["output_tokens"] == 66
    found = shaping.runs(read_file(path), model_of)
    sizes = [([e.output for e in run.lead_in()], [e.output for e in run.entries]) for run in found]
    assert sizes == [([], [11, 22]), ([11], [33])]


@pytest.mark.parametrize("program", [Claude, Codex, Pi])
def test_resumed_and_forked_copies_count_once(tmp_path, program):
    log = program()
    log.user()
    log.reply(5000, 0, 1)
    log.save(tmp_path / "snapshot.jsonl")
    for output, each in ((20, copy.copy(log)), (300, log)):
        each.records = list(each.records)
        each.user(after=output)
        each.reply(6000, 0, output)
        each.save(tmp_path / f"{output}.jsonl")
    found = surveyed(tmp_path, tmp_path / "20.jsonl")
    assert counts(found["recorded"])[::3] == (3, 321)
    assert found["skipped"]["copied_requests"] == 2


def test_a_compaction_is_not_work_and_can_end_the_count(path):
    log = Claude()
    log.user()
    log.reply(0, 150_000, 100, "Bash")
    log.result("x" * 400)
    before, log.tip = log.tip, None
    log.line("system", subtype="compact_boundary", logicalParentUuid=before)
    log.user("s" * 40_000, isCompactSummary=True)
    log.reply(0, 30_000, 50)
    found = surveyed(log.save(path))
    assert (found["recorded"]["requests"], found["missing"]["unreported_requests"]) == (2, 1)
    assert found["missing"]["summary_dollars"] == approx((150_000 * 0.5 + 10_000 * 25) / 1e6)
    assert counts(surveyed(path, "--until-compaction")["recorded"]) == (1, 150_000, 0, 100)
    first, second = workload_of(path).steps
    assert (first.calls[0].result_tokens, second.user_tokens) == (100, 0)


def test_codex_repeats_its_counts_and_they_overlap(path):
    log = Codex()
    log.user()
    log.line("event_msg", type="token_count", info=None)
    for _ in range(2):
        log.reply(10_000, 6000, 500, reasoning_output_tokens=200, cache_write_input_tokens=3000)
        log.count()
    log.line("compacted", message="")
    log.last = {"total_tokens": 2000}
    log.count()
    found = surveyed(log.save(path))
    tokens = {"input": 2000, "cached": 12_000, "cache_write": 6000, "output": 600, "reasoning": 400}
    assert (found["recorded"]["requests"], found["recorded"]["tokens"]) == (2, tokens)
    assert found["missing"]["unreported_requests"] == 1


def test_codex_records_a_reply_twice_but_a_servers_summary_and_an_interrupted_reply_once(path):
    log = Codex()

    def record(response, usage):
        log.line("token_usage_record", 0, response_id=response, usage=usage)

    log.user()
    for response in ("a", "b"):
        log.reply(10_000, 0, 100, "exec_command")
        log.records.pop()
        record(response, log.last)
        log.result()
        log.count()
    record("summary", {"input_tokens": 11_000, "output_tokens": 900})
    log.line("compacted", message="", compaction_response_id="summary")
    log.count()
    log.reply(3000, 0, 7, "exec_command")
    log.records.pop()
    record("c", log.last)
    found = surveyed(log.save(path))
    assert counts(found["recorded"]) == (4, 34_000, 0, 1107)
    assert not any([*found["missing"].values(), *found["skipped"].values()])
    assert [entry.role for entry in read_file(path).entries] == ["work", "work", "summary", "work"]


def test_pi_pays_for_refreshes_and_for_requests_by_tools_and_extensions(path):
    log = Pi()
    log.line("message", message={"role": "system", "content": "", "sections": {"preamble": "Help."}})
    log.user()
    log.reply(0, 10_000, 100, "search", model="auto", cost={"total": 1})
    log.records[-1]["message"]["responseModel"] = OPUS
    for kind, dollars in (("cache_warm", 2), ("review", 4)):
        usage = {"cacheRead": 10_000, "cost": {"total": dollars}}
        log.line("usage", provider="anthropic", model=OPUS, usage=usage)
        log.records[-1]["kind"] = kind
    log.result()
    log.records[-1]["message"]["usage"] = {"input": 500, "output": 20, "cost": {"total": 8}}
    log.line("context_edit", targetId=log.tip, replacement=None)
    log.reply(10_000, 200, 50, cost={"total": 16})
    found = surveyed(log.save(path))
    recorded = found["recorded"]
    assert (counts(recorded), recorded["dollars"]) == ((5, 40_700, 30_000, 170), 31)
    assert (recorded["by_cause"]["cache refreshes"], recorded["by_cause"]["requests by tools"]) == (2, 12)
    assert recorded["by_model"][f"anthropic/{OPUS}"]["dollars"] == 23
    assert not any(found["skipped"].values())
    assert len(workload_of(path).steps) == 2


def pi_subagent(padding=0):
    log = Pi()
    log.user("x" * padding, after=500)
    for read, written in ((0, 3000), (3000, 400)):
        log.reply(read, written, 30, reasoning=10, cost={"total": 1})
        log.records[-1]["message"]["timestamp"] = (START + log.at) * 1000
    return log


def pi_parent(**result):
    log = Pi()
    log.user()
    log.reply(0, 10_000, 100, "subagent", cost={"total": 4})
    log.result()
    log.records[-1]["message"] |= result
    return log


@pytest.mark.parametrize("padding", [0, 9000], ids=["parent first", "subagent first"])
@pytest.mark.parametrize(("output", "dollars"), [(60, 6), (61, 8)])
def test_a_pi_subagent_counts_once_beside_its_tools_usage(tmp_path, padding, output, dollars):
    usage = {"cacheRead": 3000, "cacheWrite": 3400, "output": output, "cost": {"total": 2}}
    for name in "parent", "fork":
        pi_parent(usage=usage, details="x" * 3000).save(tmp_path / f"{name}.jsonl")
    pi_subagent(padding).save(tmp_path / "subagent.jsonl")
    assert surveyed(tmp_path)["recorded"]["dollars"] == dollars


def test_the_subagents_of_pis_example_extension_count(path):
    subagent = pi_subagent()
    messages = [record["message"] for record in subagent.records[1:]]
    pi_parent(toolName="subagent", details={"results": [{"messages": messages}]}).save(path)
    for logs in [path], [path, subagent.save(path.with_name("own.jsonl"))]:
        recorded = surveyed(*logs)["recorded"]
        assert (recorded["dollars"], counts(recorded["subagents"])) == (6, (2, 6400, 3000, 60))
    assert len(workload_of(path).steps) == 1


def test_a_forks_copy_without_usage_is_not_missing_if_its_parent_has_it(tmp_path):
    for name, tokens in ("parent", 500), ("fork", 0):
        log = Claude()
        log.reply(tokens, 0, tokens)
        for record in log.records:
            record["message"]["usage"]["output_tokens"] = tokens
        log.save(tmp_path / f"{name}.jsonl")
    assert surveyed(tmp_path / "fork.jsonl")["missing"]["unreported_requests"] == 1
    assert surveyed(tmp_path)["missing"]["unreported_requests"] == 0


def test_a_change_of_model_and_a_price_step_change_the_price(path):
    log = Codex()
    log.user()
    log.reply(300_000, 0, 1000)
    log.user(model="gpt-5.3-codex")
    log.reply(301_100, 0, 1000)
    models = surveyed(log.save(path))["recorded"]["by_model"]
    assert models["openai/gpt-6.3-astra"]["dollars"] == approx(0.3 * 16 + 0.001 * 60)
    assert models["openai/gpt-5.3-codex"]["dollars"] == approx(0.3011 * 1.75 + 0.001 * 14)
    assert [run.cold for run in shaping.runs(read_file(path), model_of)] == [False, True]


@pytest.mark.parametrize("ids", ["ordered", "absent"])
def test_a_codex_fork_pays_only_for_what_follows_its_restamped_copy(path, ids):
    parent = Codex(1)
    parent.user()
    parent.reply(9000, 0, 100)
    fork = Codex(2, forked_from_id="parent", source={"subagent": {}})
    for each in parent.records:
        fork.add(each, after=0.001)
    fork.total, fork.last = parent.total, parent.last
    fork.user(after=0.001)
    fork.count()
    fork.at += 2
    fork.reply(9200, 9000, 7)
    for each in fork.records if ids == "absent" else ():
        each["payload"].pop("turn_id", None)
    assert counts(surveyed(fork.save(path))["recorded"]["subagents"]) == (1, 9200, 9000, 7)
    parent.save(path.with_name("parent.jsonl"))
    assert counts(surveyed(path.parent)["recorded"]) == (2, 18_200, 9000, 107)


def test_polls_become_part_of_the_call_that_they_wait_for_and_a_rollback_branches(path):
    log = Codex()
    log.user()
    log.reply(9000, 0, 100, "exec_command")
    log.result(after=10)
    log.reply(9150, 9000, 30, "write_stdin", {"session_id": 1, "chars": ""})
    log.result(after=30)
    log.reply(9380, 9000, 10)
    log.user()
    log.reply(9400, 9000, 666)
    log.line("event_msg", type="thread_rolled_back", num_turns=1)
    log.user()
    log.reply(9400, 9000, 20)
    steps = workload_of(log.save(path)).steps
    assert [(step.output_tokens, step.calls) for step in steps] == [
        (100, (Call(41, 250),)),
        (10, ()),
        (20, ()),
    ]
    assert surveyed(path)["recorded"]["by_cause"]["polls"] == approx((150 * 8 + 9000 * 0.4 + 30 * 40) / 1e6)


def test_a_logged_cost_wins_and_a_model_without_a_price_is_not_counted_as_free(path):
    log = Pi()
    log.user()
    log.reply(0, 1000, 10, cost={"total": 0.5})
    log.reply(0, 0, 0)
    log.reply(0, 1000, 10, provider="ollama", model="gpt-oss-120b", cost={"total": 0})
    log.reply(0, 1000, 10, provider="acme", model="acme-1", cost={"total": 0.25})
    log.reply(0, 1000, 0, provider="a-gateway", cacheWrite1h=1000)
    found = surveyed(log.save(path))
    assert found["recorded"]["dollars"] == approx(0.76)
    assert (found["recorded"]["unpriced_requests"], found["missing"]["unreported_requests"]) == (1, 1)
    assert found["recorded"]["by_model"]["unlisted"]["requests"] == 2


def test_a_call_quotes_the_earlier_items_that_hold_its_distinctive_names_and_lines(path):
    line = "return the sum of all of the parts, rounded"
    log = Claude()
    log.user("Mend parse_header please")
    log.reply(0, 5000, 50, "Read")
    log.result(f"   12→{line}\nsomething ordinary")
    log.reply(5000, 100, 50, "Edit", {"old": f"    {line}", "new": "something else"})
    log.result()
    log.reply(5100, 100, 50, "Bash", {"command": "grep parse_header unseen_name"})
    assert [each.quotes for each in workload_of(log.save(path)).reuse] == [(), (("r0.0",),), (("u0.0",),)]
