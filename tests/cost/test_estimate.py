import random
import socket
from statistics import fmean

import pytest
from pytest import approx

from benchmarks.cost.sheets import SHEETS
from harness.cost import pricing, shaping
from harness.cost.sample import Sample
from tests.cost.logs import Claude, invoke, replayed, surveyed


def session(steps, *, name="s", quote=None, result=6000, model="claude-opus-4-8"):
    """A loop with a perfect cache. The last call may quote the first result."""
    log, prompt = Claude(name), 10_000
    log.user()
    for step in range(steps):
        read = prompt - result - 100 if step else 0
        log.reply(
            read,
            prompt - read,
            100,
            "Bash",
            {"command": quote * (step == steps - 1)} if quote else {},
            model=model,
        )
        log.result("early_detail" * (step == 0) + " " * 1000)
        prompt += result + 100
    return log


def test_a_plain_loop_replays_at_what_it_cost_and_old_text_is_recalled_at_a_price(tmp_path):
    quoting = replayed(session(40, quote="early_detail").save(tmp_path / "a.jsonl"))
    plain = replayed(session(40).save(tmp_path / "b.jsonl"))["estimate"]["policies"]
    policies = quoting["estimate"]["policies"]
    assert policies["blocking"]["dollars"] == approx(quoting["recorded"]["dollars"], rel=0.01)
    assert quoting["estimate"]["recorded"]["dollars"] == approx(quoting["recorded"]["dollars"])
    assert policies["default-run"]["spent_on"]["recall"] > 0
    assert "recall" not in plain["default-run"]["spent_on"]
    assert (
        plain["default-run"]["dollars"] < policies["default-run"]["dollars"] < policies["blocking"]["dollars"]
    )


def test_copies_and_long_conversations_are_replayed_in_parts_that_add_up(tmp_path, monkeypatch):
    session(9).save(tmp_path / "long.jsonl")
    whole = replayed(tmp_path)["estimate"]["policies"]
    session(5).save(tmp_path / "snapshot.jsonl")
    monkeypatch.setattr(shaping, "MAX_RUN", 4)
    for name, parts in replayed(tmp_path)["estimate"]["policies"].items():
        assert (parts["requests"], parts["dollars"]) == (
            whole[name]["requests"],
            approx(whole[name]["dollars"]),
        )


def test_a_change_of_model_misses_the_cache_in_the_replay_too(tmp_path):
    log = session(2)
    log.reply(0, 22_200, 100, model="claude-opus-5-5")
    found = replayed(log.save(tmp_path / "log.jsonl"))
    assert found["estimate"]["policies"]["blocking"]["dollars"] == approx(
        found["recorded"]["dollars"], rel=0.01
    )


def test_the_money_is_divided_twice_and_a_miss_is_charged_apart(tmp_path):
    log = session(2)
    log.reply(0, 22_200, 100)
    recorded = surveyed(log.save(tmp_path / "log.jsonl"))["recorded"]
    assert sum(recorded["by_token"].values()) == approx(recorded["dollars"])
    assert {name: dollars * 1e6 for name, dollars in recorded["by_cause"].items()} == approx(
        {
            "first prompt": 10_000 * (6.25 + 2 * 0.5),
            "shell results": 6000 * (2 * 6.25 + 0.5),
            "replies": 100 * (2 * 6.25 + 0.5),
            "cache misses": 16_100 * (6.25 - 0.5),
            "output": 300 * 25,
        }
    )


@pytest.mark.parametrize(
    "model", ["openai/gpt-5.3-codex", "gemini/gemini-3-pro-preview", "kimi-k2.5", "claude-haiku-4-5"]
)
def test_any_listed_model_can_be_named_and_nothing_is_sent(tmp_path, monkeypatch, model):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a name was looked up"))
    estimate = replayed(session(3).save(tmp_path / "log.jsonl"), "-m", model)["estimate"]
    assert estimate["models"][0].endswith(model.rpartition("/")[2])
    assert estimate["policies"]["blocking"]["dollars"] == approx(estimate["recorded"]["dollars"], rel=0.01)


@pytest.mark.parametrize("pinned", SHEETS, ids=lambda sheet: sheet.name)
def test_a_sheet_from_the_price_list_is_the_benchmarks(pinned):
    sheet = pricing.named(pinned.model).sheet()
    assert (sheet.input, sheet.read, sheet.output) == (pinned.input, pinned.read, pinned.output)
    assert sheet.write.items() <= pinned.write.items()
    assert (sheet.shortest, sheet.rates(300_000)) == (pinned.shortest, approx(pinned.rates(300_000)))


def test_work_that_cannot_be_replayed_is_left_out_of_both_sides(tmp_path):
    session(2, name="a").save(tmp_path / "short.jsonl")
    session(5, name="b").save(tmp_path / "long.jsonl")
    found = replayed(tmp_path, "--set", "max_turns=4")
    assert found["skipped"]["unreplayable_requests"] == 5
    assert any(note.startswith("The replay leaves out 5 requests") for note in found["notes"])
    assert (
        found["estimate"]["recorded"]["requests"]
        == found["estimate"]["policies"]["blocking"]["requests"]
        == 2
    )


def test_past_the_budget_a_sample_is_replayed_and_the_output_says_so(tmp_path):
    for number in range(8):
        session(3, name=f"s{number}").save(tmp_path / f"{number}.jsonl")
    estimate = replayed(tmp_path, "--replay", 6)["estimate"]
    assert (estimate["sampled"], estimate["replayed_requests"]) == (True, 6)
    assert estimate["policies"]["blocking"]["dollars"] == approx(estimate["recorded"]["dollars"], rel=0.01)
    assert "3 of 24 requests were replayed" in invoke(tmp_path, "--replay", 1).stdout


def test_a_sample_stands_for_the_light_items_that_it_leaves_out():
    weights = [random.Random(number).paretovariate(1) for number in range(200)]

    def items(salt):
        sample = Sample(40)
        for number, weight in enumerate(weights):
            sample.offer(f"{salt}/{number}", weight, 1, lambda: None)
        return sum(times for _, times in sample)

    assert fmean(map(items, range(60))) == approx(200, rel=0.06)
