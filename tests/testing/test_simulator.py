"""The simulator as a researcher uses it: with their own parts, and with plans that they write."""

import json
import shlex
import subprocess
import sys
from functools import partial

import pytest
from click.testing import CliRunner

import harness
from harness.testing import Plan, Simulator
from harness.testing.simulator.__main__ import replay


def plan(**fields):
    return Plan.from_json(json.dumps({"version": 1, **fields}))


def life(*faults, steps=()):
    return {"steps": [{"do": "send"}, *steps], "faults": list(faults)}


TWO_CALLS = plan(lives=[life()], answers=[{"calls": [{"takes": 1}, {"takes": 5}]}])


def broken(trace):
    return {breach.guarantee for breach in trace.breaches}


def test_a_named_crash_point_fires_where_it_says():
    crash = {"at": "sync:completed", "kind": "power"}
    trace = Simulator().check(plan(lives=[life(crash)], answers=[{"calls": [{"tool": "lookup"}]}]))
    before, after = trace.timeline().split("FAULT: power (lost) at sync")
    assert "c1 -> completed" in before.splitlines()[-2]
    assert before.count("lookup c1 is started") == after.count("lookup c1 is started") == 1


def test_the_seed_orders_concurrent_senders():
    senders = [life(steps=[{"do": "send", "n": 2}, {"do": "send", "n": 3}])]
    timelines = [Simulator().run(plan(lives=senders, seed=seed % 4)).timeline() for seed in range(8)]
    assert timelines[:4] == timelines[4:]
    assert len(set(timelines)) > 1


def test_your_wake_policy_decides_the_turns():
    class Patient:
        def wake_at(self, pending, settings):
            return pending.since + 60

    def turns(simulator):
        return len(list(simulator.check(TWO_CALLS).evidence["main"].requests))

    assert (turns(Simulator()), turns(Simulator(wake_policy=Patient()))) == (3, 2)


def test_a_context_builder_that_slides_is_caught_and_can_waive_a_guarantee():
    class LastItem:
        def build(self, items):
            return items[-1:]

    assert {"stable_prefix", "valid_request"} <= broken(Simulator(context_builder=LastItem()).run(TWO_CALLS))
    waived = broken(Simulator(context_builder=LastItem(), skip=["stable_prefix"]).run(TWO_CALLS))
    assert "stable_prefix" not in waived and "valid_request" in waived


def test_an_inbox_that_remembers_nothing_is_caught():
    class Open:
        def admit(self, item):
            return True

    assert broken(Simulator(inbox=lambda logged: Open()).run(TWO_CALLS)) == {"input_once", "exact_results"}


def test_your_store_is_swept_over_the_simulated_disk():
    class Unsynced:
        def __init__(self, disk):
            self.disk = disk

        def __getattr__(self, name):
            return (lambda handle: None) if name == "sync" else getattr(self.disk, name)

    small = plan(lives=[life()])
    assert Simulator(store=lambda disk: harness.FileStore("/mine", disk=disk)).sweep(small) > 50
    with pytest.raises(AssertionError, match="append_only"):
        Simulator(store=lambda disk: harness.FileStore("/mine", disk=Unsynced(disk))).sweep(small)


def test_a_part_that_raises_is_a_breach_that_names_the_error():
    class Faulty:
        def wake_at(self, pending, settings):
            return 1 / 0

    assert "ZeroDivisionError" in str(Simulator(wake_policy=Faulty()).run(TWO_CALLS).breaches[0])


MINE = """
from harness.testing import Simulator

def never_crashes(evidence):
    if any(record.tag == "input" and record.kind == "crash" for seq, record in evidence.records):
        yield "it crashed"

SIMULATOR = Simulator(checkers=[never_crashes])

if __name__ == "__main__":
    SIMULATOR.explore(20)
"""


def test_a_failure_prints_a_shrunk_plan_a_timeline_and_a_command_that_replays_it(tmp_path):
    (script := tmp_path / "my parts.py").write_text(MINE)
    failure = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120).stderr
    assert "AssertionError: never_crashes: session main: it crashed" in failure
    assert "FAULT: " in failure

    *program, text, flag, address = shlex.split(failure.splitlines()[-1])
    assert program == [sys.executable, "-m", "harness.testing.simulator"]
    (only,) = Plan.from_json(text).lives
    assert len(only.steps) + len(only.faults) <= 2
    again = CliRunner().invoke(replay, [text, flag, address])
    assert again.exit_code == 1
    assert again.output.rpartition("never_crashes")[0] in failure


@pytest.mark.parametrize("package", [False, True])
def test_the_replay_command_loads_parts_that_import_their_neighbours(tmp_path, package):
    (folder := tmp_path / "study").mkdir()
    (folder / "claims.py").write_text("def false(evidence):\n    yield 'it is false'")
    (folder / "mine.py").write_text(
        f"from harness.testing import Simulator\nfrom {'.' * package}claims import false\n"
        "MINE = Simulator(checkers=[false])"
    )
    if package:
        (folder / "__init__.py").touch()
    command = ["-m", "harness.testing.simulator", '{"version":1}', "--simulator", f"{folder}/mine.py:MINE"]
    again = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=120)
    assert again.stdout.endswith("false: session main: it is false\n"), again.stderr


def test_a_checker_may_assert_return_a_line_or_be_any_callable():
    def asserts(evidence):
        raise AssertionError("asserted")

    def at_most(evidence, commits):
        return "too long" if len(evidence.commits) > commits else None

    checkers = [asserts, partial(at_most, commits=1), partial(at_most, commits=99)]
    assert [b.message for b in Simulator(checkers=checkers).run(TWO_CALLS).breaches] == [
        "asserted",
        "too long",
    ]


def test_a_checker_that_crashes_names_the_plan():
    with pytest.raises(AttributeError) as crash:
        Simulator(checkers=[lambda evidence: evidence.nothing]).run(TWO_CALLS)
    assert TWO_CALLS.to_json() in crash.value.__notes__[0]
    assert "module-level variable" in crash.value.__notes__[0]


def test_the_timeline_names_a_fault_that_never_struck():
    lives = [life({"at": "sync:complted"}), life({"at": "sync"})]
    timeline = Simulator().run(plan(lives=lives)).timeline()
    assert "no kill at sync:complted: reached 0 times" in timeline
    assert timeline.count("no kill") == 1


@pytest.mark.parametrize("part", ["wake_policy", "context_builder", "store"])
def test_a_wrong_part_is_refused_and_is_no_breach(part):
    with pytest.raises(harness.ConfigError, match=part):
        Simulator(**{part: object()})


def test_a_sweep_needs_a_depth():
    with pytest.raises(harness.ConfigError, match="depth"):
        Simulator().sweep(TWO_CALLS, depth=0)


def test_a_plan_reads_as_people_save_it(tmp_path):
    text = json.dumps(json.loads(TWO_CALLS.to_json()), indent=2).replace("\n", "\r\n")
    (path := tmp_path / "plan.json").write_bytes(text.encode("utf-8-sig"))
    result = CliRunner().invoke(replay, [str(path)])
    assert (result.exit_code, result.output.splitlines()[-1]) == (0, "Every guarantee held.")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"version": 2}, '"version": 1'),
        ({"life": []}, "life"),
        ({"lives": [{"steps": [{"do": "dance"}]}]}, "lives[0].steps[0].do"),
        ({"lives": [{"steps": [{}]}]}, "missing"),
        ({"lives": [life({"at": "fsync"})]}, "no crash point 'fsync'"),
        ({"lives": [life({"at": "sync", "nth": 0})]}, "nth"),
        ({"answers": [{"takes": -1}]}, "takes must be"),
        ({"answers": [{"size": 10**9}]}, "size must be"),
        ({"settings": {"grace": "long"}}, "grace"),
        ({"window": 10}, "window"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(fields, cause):
    with pytest.raises(harness.ConfigError) as refusal:
        plan(**fields)
    assert cause in str(refusal.value)


@pytest.mark.parametrize("arguments", [["{"], ["nowhere.json"], ['{"version":1}', "--simulator", "nothing"]])
def test_the_replay_command_refuses_bad_arguments(arguments):
    assert CliRunner().invoke(replay, arguments).exit_code == 2


def test_an_unknown_guarantee_cannot_be_skipped():
    with pytest.raises(harness.ConfigError, match="stable_prefixes"):
        Simulator(skip=["stable_prefixes"])
