"""The soak and the sweep, as a researcher runs them from the wheel."""

import shlex
from weakref import WeakKeyDictionary

import pytest
from click.testing import CliRunner

import harness
from harness.testing import Plan, Simulator, soak, sweep
from harness.testing.simulator.__main__ import replay

ONE_MESSAGE = '{"version": 1, "lives": [{"steps": [{"do": "send"}]}]}'
MINE = """
import signal
import harness
from harness.actors.inbox import SeenIds
from harness.testing import Simulator

def never_crashes(evidence):
    if any(record.tag == "input" and record.kind == "crash" for seq, record in evidence.records):
        yield "it crashed"

def buggy(evidence):
    return evidence.nothing

def interrupted(logged):
    signal.raise_signal(signal.SIGINT)
    return SeenIds(logged)

INTERRUPTED = Simulator(inbox=interrupted)
FALSE = Simulator(checkers=[never_crashes])
BUGGY = Simulator(checkers=[buggy])
ELSEWHERE = Simulator(store=lambda disk: harness.MemoryStore())
"""


@pytest.fixture
def mine(tmp_path):
    (path := tmp_path / "my parts.py").write_text(MINE)
    return lambda name: ["--simulator", f"{path}:{name}"]


def test_a_soak_reports_its_progress_and_fails_on_a_missed_situation_only_if_asked(monkeypatch):
    monkeypatch.setattr(soak, "PROGRESS_EVERY", 0)
    result = CliRunner().invoke(soak.main, ["--plans", "2"])
    assert result.exit_code == 0
    assert result.stderr.splitlines() == [f"{n} of 2 plans have run, and 0 failed" for n in (1, 2)]
    assert "2 of 2 plans kept every guarantee." in result.stdout
    assert CliRunner().invoke(soak.main, ["--plans", "1", "--reach-all"]).exit_code == 1


def test_a_soak_goes_on_past_a_failure_and_lists_each_with_a_command_that_replays_it(mine):
    result = CliRunner().invoke(soak.main, ["--plans", "6", *mine("FALSE")])
    assert (result.exit_code, result.stdout.count(", shrunk:")) == (1, 1)
    lines = result.stdout.splitlines()
    listed = {line: lines[at + 1] for at, line in enumerate(lines) if line.startswith("plan ")}
    assert len(listed) > 1
    assert f"{6 - len(listed)} of 6 plans kept every guarantee." in lines
    for line, command in listed.items():
        again = CliRunner().invoke(replay, shlex.split(command)[3:])
        assert again.exit_code == 1
        assert line.partition(": ")[2] in again.stdout


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_checker_that_raises_fails_its_plan_and_not_the_soak(mine, jobs):
    result = CliRunner().invoke(soak.main, ["--plans", "2", "--jobs", jobs, *mine("BUGGY")])
    assert (result.exit_code, result.stdout.count("a checker raised AttributeError")) == (1, 2)


def test_the_sweep_takes_a_plan_and_reports_a_breach(mine):
    result = CliRunner().invoke(sweep.main, [ONE_MESSAGE, "--depth", "1", *mine("FALSE")])
    assert result.exit_code == 1
    assert "never_crashes: session main: it crashed" in result.stderr


class CachedForEver(harness.FileStore):
    """It writes to the disk, and lists from elsewhere."""

    listed = ()

    async def append(self, owner, commit):
        await super().append(owner, commit)
        type(self).listed = await super().sessions()

    async def sessions(self):
        return self.listed


def test_a_store_that_ignores_the_simulated_disk_is_refused(tmp_path):
    one_for_each_disk = WeakKeyDictionary()
    for store in (
        lambda disk: one_for_each_disk.setdefault(disk, harness.MemoryStore()),
        lambda disk: harness.FileStore(tmp_path),
        lambda disk: CachedForEver("/mine", disk=disk),
    ):
        with pytest.raises(harness.ConfigError, match="ignores the simulated disk"):
            Simulator(store=store).sweep(Plan.from_json(ONE_MESSAGE))
    assert not list(tmp_path.glob("*.jsonl"))


@pytest.mark.parametrize("command", [soak.main, sweep.main])
def test_the_commands_refuse_it_too(mine, command):
    result = CliRunner().invoke(command, mine("ELSEWHERE"))
    assert result.exit_code
    assert "ignores the simulated disk" in result.stderr


def test_ctrl_c_inside_a_plan_ends_the_soak_after_it_and_fails_nothing(mine):
    result = CliRunner().invoke(soak.main, ["--plans", "5", *mine("INTERRUPTED")])
    assert "Interrupted. Go on with --first 1." in result.stderr
    assert (result.exit_code, "1 of 1 plans kept every guarantee." in result.stdout) == (1, True)
