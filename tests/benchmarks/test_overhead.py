"""The benchmark's own logic, and a small run of real processes. No time is asserted."""

import json
import sys
from xml.etree import ElementTree

import pytest
import trio
from attrs import asdict, evolve
from click.testing import CliRunner

from benchmarks.overhead import behaviour, subjects, timed
from benchmarks.overhead.bench import ROOT, SMALL, Bench, Failed, Sizes
from benchmarks.overhead.cli import command
from benchmarks.overhead.measures import MEASURES
from benchmarks.overhead.profiles import profile
from benchmarks.overhead.server import serving
from benchmarks.overhead.subjects import FLOOR, LIBRARIES, OUR_COMMAND, OURS, Subject
from benchmarks.overhead.targets import judge

linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def verdicts(measure, rows):
    return [(each["value"], each["verdict"]) for each in judge(measure, rows)]


def peers(figure, *values):
    return {name: {figure: value} for name, value in zip(LIBRARIES, values, strict=True)}


def test_targets_are_judged_against_the_best_library():
    ours = {OURS: {"cpu": 2, "disk_mb": 4, "snapshot_mb": 1, "transcript_mb": 1}, FLOOR: {"cpu": 1}}
    assert verdicts("turns", ours | peers("cpu", 40, 8, 20)) == [
        (0.25, "missed"),
        (2, "missed"),
        (3, "missed"),
    ]
    fast = {OURS: {"turns_a_second": 300}, FLOOR: {"turns_a_second": 500}}
    assert verdicts("sessions", fast | peers("turns_a_second", 10, 100, 50)) == [(3, "met"), (0.6, "met")]
    assert verdicts("sessions", fast | peers("turns_a_second", 10, 150, 50))[0] == (2, "missed")


def test_a_target_is_not_met_by_leaving_a_peer_out():
    rows = {OURS: {"seconds": 1}} | peers("seconds", 1, 9, 9)
    del rows["pydantic-ai"]
    assert verdicts("start", rows)[0] == (None, "not measured")


@pytest.mark.parametrize(("seconds", "verdict"), [([1, 1.5, 2], "met"), ([1, 1.25, 2], "missed")])
def test_resuming_must_be_linear_past_its_fixed_cost(seconds, verdict):
    assert verdicts("resume", {OURS: {"turns": [0, 50, 100], "seconds": seconds}})[1][1] == verdict


async def test_runs_interleave_within_the_allowance_and_a_failure_costs_one_row(tmp_path, autojump_clock):
    order = []

    async def once(subject, _):
        order.append(subject.name)
        await trio.sleep({"quick": 1, "slow": 7, "endless": 99, "broken": 0}[subject.name])
        if order.count("broken") == 2 and subject.name == "broken":
            raise Failed("it broke")
        return {"figure": len(order) ** 2}

    everyone = [Subject(name, "library", ()) for name in ("quick", "slow", "endless", "broken")]
    bench = Bench(None, everyone, tmp_path, SMALL, 5, allowance=30)
    rows = await bench.interleaved(everyone, once, 5)
    assert order == [
        *["quick", "slow", "endless", "broken"] * 2,
        "quick",
        "slow",
        "endless",
        "quick",
        "slow",
        "quick",
    ]
    assert {name: (row["runs"], row["figure"]) for name, row in rows.items()} == {
        "quick": (5, 81),
        "slow": (4, 68),
        "endless": (3, 49),
    }
    assert bench.failures == {"broken": "it broke"}


@linux
async def test_turns_makes_every_run_and_a_subject_that_shirks_gets_no_figures(tmp_path):
    floor = subjects.floors()[0]
    broken = Subject("broken", "library", (sys.executable, "-c", "exit('no licence')"))
    lazy = Subject("lazy", "library", (sys.executable, "-c", "print('{}')"))
    async with serving() as server:
        bench = Bench(server, [floor, broken, lazy], tmp_path, SMALL, 2, allowance=0)
        rows = await timed.turns(bench)
    assert {name: row["runs"] for name, row in rows.items()} == {FLOOR: 2}
    assert len(rows[FLOOR]["turn_cpu_ms"]) == SMALL.turns - 1
    assert bench.failures == {
        "broken": "broken exited with 1\nno licence",
        "lazy": "lazy made 0 requests, not 9",
    }


@linux
async def test_kill_9_and_a_long_command(tmp_path):
    async with serving() as server:
        bench = Bench(server, subjects.ours(), tmp_path, evolve(SMALL, store_seconds=1), 1)
        fates = await behaviour.crash(bench)
        requests = await behaviour.wait(evolve(bench, subjects=subjects.ours()[1:]))
    assert fates[OUR_COMMAND] == {
        "prompt_kept": True,
        "ended_call": "result kept",
        "running_call": "result kept",
    }
    assert fates[OURS]["running_call"] == "result lost, call kept"
    assert requests == {OUR_COMMAND: {"default": 2, "best": 2}}


@linux
async def test_the_command_takes_more_shell_turns_than_it_would_repeat_one_call(tmp_path):
    async with serving() as server:
        bench = Bench(server, subjects.ours(), tmp_path, evolve(SMALL, shell_turns=12), 1)
        assert (list(await timed.shell(bench)), bench.failures) == ([OUR_COMMAND, timed.WITH_MOUNTS], {})


@linux
async def test_a_profile_names_functions_without_paths(tmp_path):
    async with serving() as server:
        found = await profile(MEASURES["turns"], Bench(server, [], tmp_path, SMALL, 1))
    assert found["subject"] == OURS
    assert "harness" in found["packages"]
    assert not any("/" in each["function"] for each in found["functions"])


@pytest.fixture
def page(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "page.md").write_bytes((ROOT / "docs/benchmarks.md").read_bytes())
    return tmp_path / "page.md"


def test_the_page_gets_tables_plots_and_verdicts_but_no_profile(page):
    rows = {
        name: {"median_ms": ms, "p90_ms": 30.0, "runs": 5} for name, ms in [(OUR_COMMAND, 20.0), ("Pi", 10.0)]
    }
    hot = {"function": "harness.slow:spin", "calls": 7, "seconds": 1.0}
    results = {
        "machine": "an abacus",
        "peers": {},
        "sizes": asdict(Sizes()),
        "measures": {"shell": rows},
        "targets": judge("shell", rows),
        "profiles": {
            "shell": {"subject": OUR_COMMAND, "seconds": 1, "packages": {"harness": 1}, "functions": [hot]}
        },
        "failures": [],
    }
    arguments, before = ["--from", "-", "--page", page], page.read_text()
    assert CliRunner().invoke(command, arguments, input=json.dumps(results)).exit_code == 0
    written = page.read_text()
    assert "| under 1 | 2.00 | missed |" in " ".join(written.split())
    assert "harness.slow:spin" not in written
    assert written.count("Measured on an abacus.") == 1
    others = [line.split() for line in before.splitlines() if line.startswith(("| 400 turns", "Peers: "))]
    assert len(others) > 2
    assert all(line in map(str.split, written.splitlines()) for line in others)
    assert "](images/overhead-shell.svg)" in written
    assert "20.0" in "".join(
        ElementTree.parse(page.parent / "images/overhead-shell.svg").getroot().itertext()
    )
    CliRunner().invoke(command, arguments, input=json.dumps(results))
    assert page.read_text() == written


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"measures": {"other": {}}}', pytest.param("[" * 100_000, id="deep")]
)
def test_other_files_are_refused(text, tmp_path):
    (tmp_path / "saved.json").write_text(text)
    result = CliRunner().invoke(command, ["--from", tmp_path / "saved.json"])
    assert "saved.json is not what --json prints" in result.stderr


def test_a_page_without_markers_is_refused_before_the_run(page, tmp_path):
    page.write_text("Mine.")
    result = CliRunner().invoke(command, ["--page", page, "--cache", tmp_path / "cache"])
    assert "lacks the markers" in result.stderr
    assert (page.read_text(), (tmp_path / "cache").exists()) == ("Mine.", False)
