import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main
from benchmarks.cost import cli
from benchmarks.cost.results import measure
from benchmarks.cost.sheets import SHEETS
from harness.cost import workload
from harness.cost.workload import Call, Step, Workload
from tests.cost.logs import Claude

STEPS = [
    {
        "model_s": 5,
        "output_tokens": 200,
        "reasoning_tokens": 50,
        "calls": [{"run_s": 400, "result_tokens": 900}],
    },
    {"model_s": 5, "output_tokens": 100},
]
SMALL = {"source": "made up", "prompt_tokens": 20_000, "steps": STEPS}
BESIDE = Workload(
    20_000,
    tuple(
        Step(model_s=5, output_tokens=200, calls=tuple(Call(each, 500) for each in seconds), needs=needs)
        for seconds, needs in [((600, 1), None), ((45,), (1,)), ((400,), (2,)), ((), None)]
    ),
)
"""A long build, and two commands in a row beside it."""


@pytest.fixture(autouse=True)
def one_graph(monkeypatch):
    monkeypatch.setattr(cli, "graphs", lambda seed: {"beside": BESIDE})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(SMALL))
    (tmp_path / "b|<i>.JSON").write_text(json.dumps(SMALL | {"prompt_tokens": 5000}))
    (tmp_path / "notes.txt").write_text("Not a workload.")
    return tmp_path


def cost(*arguments, **options):
    return CliRunner().invoke(main, ["cost", *map(str, arguments)], catch_exceptions=False, **options)


def test_the_json_has_every_policy_and_the_workloads_add_up_to_the_pool(folder):
    results = json.loads(cost("--workloads", folder, "--json").stdout)
    assert "scripted" in results["note"]
    assert list(results["pooled"]) == [sheet.name for sheet in SHEETS]
    assert list(results["workloads"]) == ["a", "b|<i>"]
    for sheet in SHEETS:
        rivals = {
            f"{name}-{lifetime}" for name in ("blocking", "compacting", "unreal") for lifetime in sheet.write
        }
        assert results["pooled"][sheet.name].keys() == {
            "default",
            "default-run",
            "economy",
            "hindsight",
            "polling",
            *rivals,
        }
        for policy, dollars in results["pooled"][sheet.name].items():
            parts = [each["totals"][sheet.name][policy] for each in results["workloads"].values()]
            assert dollars == pytest.approx(sum(part["dollars"] for part in parts))
            assert all(part["tokens"]["reasoning"] == 50 and part["seconds"] >= 410 for part in parts)
        added = [each["mechanisms"][sheet.name]["default"] for each in results["workloads"].values()]
        for name, dollars in results["mechanisms"][sheet.name]["default"].items():
            assert dollars == pytest.approx(sum(each[name] for each in added))
    ratios = [
        each["default"] / min(dollars for name, dollars in each.items() if name.startswith("blocking"))
        for each in results["pooled"].values()
    ]
    shares = results["shares"]["default"]
    assert results["targets"][0]["ratio"] == shares["pool"] == pytest.approx(sum(ratios) / 3)
    assert shares["low"] <= shares["pool"] <= shares["high"]
    assert shares["median"] < shares["worst"]
    assert {each["met"] for each in results["targets"]} == {True, False}


def test_a_log_is_a_workload_as_far_as_its_first_compaction(tmp_path):
    log = Claude()
    log.user()
    log.reply(0, 20_000, 200, "Bash")
    log.result(after=400)
    log.reply(20_000, 1100, 100)
    log.line("system", subtype="compact_boundary")
    log.reply(0, 5000, 7)
    log.save(tmp_path / "mine.jsonl")
    results = json.loads(cost("--logs", tmp_path, "--json").stdout)
    blocking = results["workloads"]["mine"]["totals"]["claude-opus-4-8"]["blocking-1h"]
    assert (blocking["requests"], blocking["tokens"]["output"] + blocking["tokens"]["reasoning"]) == (2, 300)
    assert blocking["tokens"]["cached"] + blocking["tokens"]["cache_write"] == pytest.approx(41_100, rel=0.01)


def test_the_polling_loop_does_not_wait_for_a_build_when_it_has_work_beside_it():
    graph = measure({"beside": BESIDE}, {"beside": BESIDE})["graphs"]["beside"]
    seconds = {name: each["seconds"] for name, each in graph["policies"].items()}
    assert seconds["polling"] == pytest.approx(graph["critical_path"], rel=0.01)
    assert seconds["blocking"] > 1.5 * graph["critical_path"]


def test_the_report_shows_misses_and_progress(folder):
    ran = cost("--workloads", folder, env={"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"})
    assert "task success is unmeasured" in ran.stdout
    assert "**missed**" in ran.stdout
    assert "<i>" not in ran.stdout
    assert "Replaying" in ran.stderr


def test_set_changes_only_the_default_policy_and_says_so(folder):
    plain, changed = (
        json.loads(cost("--workloads", folder / "a.json", "--json", *more).stdout)
        for more in ([], ["--set", "keep_warm=false", "--set", "cache_ttl=5m"])
    )
    before, after = (each["pooled"]["claude-opus-4-8"] for each in (plain, changed))
    assert {name for name in before if before[name] != after[name]} == {"default", "default-run"}
    assert after["default"] == pytest.approx(after["blocking-5m"], rel=0.01)
    assert "keep_warm=False" in changed["note"]


def test_page_fills_in_every_recorded_table_of_the_docs_and_draws_their_plots(folder):
    docs = (Path(__file__).parents[2] / "docs/benchmarks/cost.md").read_text("utf-8")
    (folder / "benchmarks").mkdir()
    page = folder / "benchmarks/page.md"
    page.write_text(docs, "utf-8")
    assert cost("--workloads", folder, "--page", page).exit_code == 0
    parts = (
        re.split(r"(?s)<!-- recorded:\w+ -->(.*?)<!-- end -->", each)
        for each in (docs, page.read_text("utf-8"))
    )
    changed = [old != new for old, new in zip(*parts, strict=True)]
    assert changed == [False, *[True, False] * docs.count("<!-- recorded:")]
    for name in ("cost-recorded.svg", "cost-graphs.svg"):
        assert f"images/{name}" in docs
        assert "default" in "".join(ElementTree.parse(folder / "images" / name).getroot().itertext())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--workloads", "absent"], "No such file"),
        (["--workloads", "empty"], "holds no .json file"),
        (["--store", "."], "--store goes with --export"),
        (["--export", "s", "--workloads", "."], "--export goes with none of"),
        (["--export", "nobody", "--store", "empty"], "nobody"),
        (["--set", "grace=soon"], "grace must be a number"),
        (["--set", "grace=1", "--page", "notes.txt"], "does not go with --set"),
        (["--workloads", "a.json", "--set", "max_turns=1"], "'a' cannot be replayed: a budget"),
    ],
)
def test_a_mistake_gets_its_cause(arguments, cause, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "empty").mkdir()
    ran = cost(*arguments)
    assert (ran.exit_code != 0, ran.stdout) == (True, "")
    assert cause in ran.stderr


def with_step(times=1, **fields):
    return json.dumps(SMALL | {"steps": [STEPS[0] | fields] * times})


BAD = {
    "Expecting value": "",
    "expected an object": "[]",
    "while decoding a JSON array": "[" * 100_000,
    "a field is missing at $.steps": '{"prompt_tokens": 1}',
    "1 to 20,000 steps": with_step(0),
    "unknown field 'user_wait'": with_step(user_wait=5),
    "model_s must be from 0": with_step(model_s=-1),
    "$.steps[0].model_s": with_step(model_s="5"),
    "$.steps[0].output_tokens": with_step(output_tokens=None),
    "nan": with_step(model_s=float("nan")),
    "$.steps[0].calls": with_step(calls={}),
    "cannot be larger": with_step(reasoning_tokens=201),
    "needs call 0, which no earlier step makes": with_step(needs=[0]),
    "an entry for each step": json.dumps(SMALL | {"reuse": [{}]}),
    "not an item's name": json.dumps(SMALL | {"reuse": [{}, {"quotes": [["x"]]}]}),
    "tokens in all": with_step(60, output_tokens=900_000),
    "s in all": with_step(2, calls=[{"run_s": 7e6, "result_tokens": 1}]),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_workload_is_refused_by_name_and_cause(cause, folder):
    (folder / "bad.json").write_text(BAD[cause])
    ran = cost("--workloads", folder)
    (line,) = ran.stderr.splitlines()
    assert ran.exit_code == 1
    assert "bad.json" in line
    assert cause in line


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(encoding, folder):
    (folder / "saved.json").write_text(json.dumps(SMALL, indent=2) + "\n\n", encoding, newline="\r\n")
    loaded = workload.load(folder)
    assert loaded["saved"] == loaded["a"]
