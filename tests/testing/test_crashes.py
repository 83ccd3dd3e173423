"""The crash check, on agents whose faults are known."""

import json
import random
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.kills.cli import tables
from benchmarks.kills.subjects import SUBJECTS
from harness import ConfigError
from harness.cli.crashes import crashes
from harness.testing import crashes as checking
from harness.testing.crashes import check_crashes
from harness.testing.crashes.ledger import Ledger
from harness.testing.crashes.model import Model
from harness.testing.crashes.pace import Pace
from harness.testing.crashes.plan import MOMENTS, TARGETS, Kill, Round, plan_rounds
from harness.testing.crashes.verdict import Outcome, Report, Tally


def careless(habit):
    return [sys.executable, "-IS", str(Path(__file__).with_name("careless_agent.py")), habit]


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Check one session, with a round of one command for each moment after the first round."""

    async def run(command, *moments, target="group", **options):
        kills = [None, *(Kill(moment, target, 0.5) for moment in moments)]
        rounds = [Round(range(job, job + 1), kill) for job, kill in enumerate(kills)]
        monkeypatch.setattr(checking, "plan_rounds", lambda *_: rounds)
        return await check_crashes(command, tmp_path, kills=len(moments), **options)

    return run


def harms(report):
    names = "repeated", "never_ran", "results_lost", "results_doubled", "refused"
    return {name: getattr(report, name) for name in names if getattr(report, name)}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("habit", "harm"), [("repeat", {"repeated": 2}), ("invent", {"results_lost": 2})])
async def test_harm_is_counted_and_blamed_on_the_kills_that_did_it(check, habit, harm, target):
    report = await check(careless(habit), "command", "request", "long command", target=target)
    assert (report.passed, report.commands, harms(report)) == (False, 4, harm)
    assert (report.kills, report.harmful_kills, report.targets[target]) == (3, 2, Tally(3, 2))
    assert (report.moments["request"], report.moments["command"]) == (Tally(1, 0), Tally(1, 1))


@pytest.mark.parametrize(
    ("habit", "harm"),
    [
        ("repeat", {}),
        ("forget", {"repeated": 1}),
        ("skip", {"never_ran": 2}),
        ("double", {"results_doubled": 2}),
    ],
)
async def test_a_kill_at_a_request_harms_only_a_faulty_agent(check, habit, harm):
    report = await check(careless(habit), "request")
    assert (report.passed, harms(report)) == (not harm, harm)


@pytest.mark.parametrize(
    ("habit", "refused", "why"), [("give up", 0, "No way back."), ("dangle", 1, "KeyError")]
)
async def test_a_session_that_cannot_go_on_is_unfinished(check, habit, refused, why):
    report = await check(careless(habit), "command")
    [reason] = report.unfinished
    assert "exited with status 1" in reason and why in reason
    assert (report.passed, report.harmful_kills, report.refused) == (False, 1, refused)


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (["/no/such/agent"], "cannot start /no/such/agent: No such file"),
        (["true"], r"sent no request to \$OPENAI_BASE_URL"),
        (["sh", "-c", "echo Broken.; exit 3"], "exited with status 3; its last output: Broken."),
        (careless("no tool"), "offered no tool with a `command`"),
        (["env", "CRASH_TASK=Another.", *careless("repeat")], r"did not give the model \$CRASH_TASK"),
    ],
)
async def test_a_subject_that_fails_without_a_kill_gets_no_verdict(check, command, why):
    with pytest.raises(ConfigError, match=why):
        await check(command, "request")


async def test_a_command_repeated_at_a_restart_does_not_set_the_pace(check, monkeypatch):
    pace = Pace()
    monkeypatch.setattr(checking, "Pace", lambda: pace)
    report = await check(careless("repeat"), "command", "command")
    assert (report.repeated, len(pace._gaps["result", "request"])) == (2, 1)


async def test_a_silent_subject_is_given_up(check):
    with pytest.raises(ConfigError, match=r"made no progress for 0\.1 s"):
        await check(["sleep", "600"], "request", timeout=0.1)


def test_a_refused_request_is_blamed_on_the_kill_before_it():
    report, kills = Report(), [Kill("request", "group", 0), Kill("reply", "group", 0)]
    report.add(Outcome(kills, Model([], Ledger()), refused=[2, 2], failure=None))
    assert (report.refused, report.harmful_kills, report.moments["reply"]) == (2, 1, Tally(1, 1))


@pytest.mark.parametrize(("habit", "moment"), [("repeat", "request"), ("no retries", "command")])
async def test_a_launcher_cannot_take_the_kills_for_its_agent(check, habit, moment):
    # The second start waits, so that the first agent is certain to be heard from.
    launcher = ["sh", "-c", 'mkdir "$CRASH_STATE/once" || sleep 600; "$@"; true', "sh"]
    with pytest.raises(ConfigError, match="only a launcher"):
        await check([*launcher, *careless(habit)], moment, target="process")


async def test_real_keys_are_withheld(check, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "real")
    with pytest.raises(ConfigError, match=r"last output: \[\]$"):
        await check(["sh", "-c", 'echo "[$OPENROUTER_API_KEY]"'], "request")


async def test_our_sandboxed_commands_come_to_no_harm(check):
    report = await check(SUBJECTS["bash"].prepare(None), "reply", "long command", "result")
    assert (report.passed, report.kills, report.commands) == (True, 3, 4)


def test_a_seed_plans_each_kind_of_kill_once():
    first, *rounds = plan_rounds(random.Random(1), TARGETS, 100)
    assert [first, *rounds] == plan_rounds(random.Random(1), TARGETS, 100) and first.kill is None
    assert len(rounds) == len({(r.kill.moment, r.kill.target) for r in rounds}) == 2 * len(MOMENTS)


def test_the_command_fails_a_faulty_agent_and_keeps_its_sessions(tmp_path):
    options = ["--kills", "7", "--kill", "group", "--out", str(tmp_path)]
    ran = CliRunner().invoke(crashes, [*options, "--json", *careless("repeat")])
    report = json.loads(ran.stdout)
    assert (ran.exit_code, report["passed"], report["sessions"]) == (1, False, 2)
    assert (report["targets"]["group"]["kills"], report["targets"]["process"]["kills"]) == (7, 0)
    assert (tmp_path / "2/state/messages").exists()
    assert f"| careless | 7 | {report['harmful_kills']} |" in "\n".join(tables({"careless": report}))
    assert "must be new or empty" in CliRunner().invoke(crashes, [*options, "true"]).stderr
    unusable = CliRunner().invoke(crashes, ["--out", f"{tmp_path}/2/output/x", "true"])
    assert unusable.exit_code == 2 and "Not a directory" in unusable.stderr
    assert "ran more than once" in CliRunner().invoke(crashes, ["--kills", "1", *careless("repeat")]).stdout
