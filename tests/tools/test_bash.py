"""What a command may do, and what the model reads of it."""

import json
import os
import re
from pathlib import Path

import attrs
import pytest

from harness.errors import ToolError
from harness.records.text import count_tokens
from harness.testing.operations_rig import text, until
from harness.tools.bash import bash
from tests.operations.shells import WAIT, files_under, lives, run, shell_rig


@pytest.mark.parametrize(
    ("command", "status", "expected"),
    [
        ("echo out; echo err >&2; echo é", "completed", "out\nerr\né"),
        ("true", "completed", ""),
        ("echo no; exit 3", "failed", "no\n[exit code 3]"),
        ("kill -9 $$", "failed", "[killed by signal 9]"),
        ("cat; read line || echo no input", "completed", "no input"),
        ("cat <<'END'\n$a \\ \"b\"\nEND", "completed", '$a \\ "b"'),
        ("yes | head -1; echo ${PIPESTATUS[0]}", "completed", "y\n141"),
        ("(: </dev/tty) 2>/dev/null || echo no terminal", "completed", "no terminal"),
        ("echo $# $0", "completed", "0 bash"),
        ("echo late > >(sleep 0.01; cat); wait $!", "completed", "late"),
        (r"printf '\377\000x'; exit 2", "failed", "\ufffd\ufffdx\n[exit code 2]"),
        (r"printf 'a\r\nb\r\n'", "completed", "a\nb"),
        (r"printf '\033]0;title\007\033[1;31mred\033[0m ab\bc'", "completed", "red ac"),
    ],
)
async def test_the_result_is_the_output_and_how_it_ended(tmp_path, command, status, expected):
    outcome = await run(tmp_path, command)
    assert (outcome.status, text(outcome)) == (status, expected)


async def test_it_runs_in_the_workspace_and_one_that_is_gone_is_named(tmp_path):
    assert text(await run(tmp_path, "pwd -P")) == str(tmp_path.resolve())
    outcome = await run(tmp_path / "gone", "echo ran")
    assert outcome.status == "failed"
    assert re.fullmatch(r"Not run: .*No such file.*gone'", text(outcome))


async def test_git_commit_waits_for_no_editor(tmp_path):
    outcome = await run(tmp_path, "git init -q; git -c user.name=a -c user.email=a@b commit --allow-empty")
    assert "empty commit message" in text(outcome)


@pytest.mark.parametrize(
    "command",
    ["trap 'kill 0' EXIT", "kill $PPID", "kill -HUP $PPID", ": " + "x" * 3_000_000],
    ids=["kill 0", "kill parent", "hang up parent", "long"],
)
async def test_it_runs_once_and_reports_whatever_it_does_to_its_surroundings(tmp_path, command):
    assert text(await run(tmp_path, f"{command}\necho ran | tee -a runs")).startswith("ran")
    assert (tmp_path / "runs").read_text() == "ran\n"


async def test_a_command_that_kills_its_supervisor_has_an_unknown_outcome(tmp_path):
    outcome = await run(tmp_path, "kill -9 $PPID")
    assert (outcome.status, "outcome unknown" in text(outcome)) == ("failed", True)


@pytest.mark.parametrize("redirect", ["", ">/dev/null 2>&1"])
async def test_a_child_outlives_the_call_but_not_the_session(tmp_path, private_home, redirect):
    rig = shell_rig(tmp_path)
    async with rig.open() as operations:
        operation = rig.operation(operations, "shell", command=f"sleep 300 {redirect} & echo $!")
        child, note = text(await operations.run(operation)).split("\n")
        assert "left processes running" in note and "they are ended" in note
        await operations.release(operation)
        assert lives(child)
        await operations.sweep()
    assert not lives(child)
    assert files_under(private_home) == []


async def test_a_setting_lets_a_child_outlive_the_session_and_go_on_writing(tmp_path):
    outcome = await run(tmp_path, f"({WAIT}; seq 100000 && touch wrote) & echo ok", keep_background=True)
    assert text(outcome).startswith("ok\n[The command left processes") and "ended" not in text(outcome)
    (tmp_path / "go").touch()
    await until((tmp_path / "wrote").exists)


async def test_a_timeout_kills_what_ignores_term_and_keeps_the_output(tmp_path):
    outcome = await run(tmp_path, "trap '' TERM; sleep 60 & echo $!; wait; echo x", timeout=1)
    headline, child = text(outcome).split("\n")
    assert (outcome.status, headline, lives(child)) == ("failed", "Timed out after 1 s.", False)


async def test_a_cancel_sends_term_first_and_reaches_other_process_groups(tmp_path):
    rig = shell_rig(tmp_path, kill_grace=30)
    command = "set -m; sleep 99 & trap 'echo termed; exit' TERM; echo $! >child; wait"
    async with rig.open() as operations:
        outcome = await rig.cancel(operations, rig.operation(operations, "shell", command=command), "child")
    assert (outcome.status, "termed" in text(outcome)) == ("canceled", True)
    assert not lives(rig.read("child"))


@pytest.mark.skipif(os.system("command -v timeout >/dev/null") != 0, reason="needs `timeout`")
async def test_a_cancel_ends_timeout_and_its_child(tmp_path):
    rig = shell_rig(tmp_path)
    command = "timeout 99 sh -c 'echo $$ >child; exec sleep 99'; echo after"
    async with rig.open() as operations:
        outcome = await rig.cancel(operations, rig.operation(operations, "shell", command=command), "child")
    assert (outcome.status, lives(rig.read("child"))) == ("canceled", False)


async def test_long_output_has_its_head_its_tail_and_the_path_of_the_rest(tmp_path):
    result = text(await run(tmp_path, "seq 500000", max_result_tokens=500))
    notice = re.search(r"\[(\d+) of (\d+) bytes left out, in lines (\d+)-(\d+); all are in (.*)\]", result)
    left_out, total, first, last, path = notice.groups()
    before, after = result[: notice.start()].split(), result[notice.end() :].split()
    assert int(first) - 1 in map(int, before[-2:]) and int(last) + 1 in map(int, after[:2])
    assert result.startswith("1\n2\n") and result.endswith("499999\n500000")
    assert count_tokens(result) <= 500
    assert Path(path).read_text().split() == [str(n) for n in range(1, 500001)]
    assert int(total) - 2000 < int(left_out) < int(total) == Path(path).stat().st_size


async def test_endless_output_stops_at_the_disk_cap_but_the_command_does_not(tmp_path):
    command = "echo first; yes | head -c 20000000; echo last"
    outcome = await run(tmp_path, command, max_output_bytes=50_000, max_result_tokens=500)
    kept = Path(re.search(r"of 20000011 bytes left out; \d+ are in (.*)\]", text(outcome))[1]).read_text()
    assert outcome.status == "completed"
    for shown in (text(outcome), kept.rstrip()):
        assert shown.startswith("first\n") and shown.endswith("y\nlast")
    assert len(kept) <= 50_000 and "bytes were not kept" in kept


async def test_a_command_that_never_stops_printing_still_times_out(tmp_path):
    result = text(await run(tmp_path, "yes", timeout=0.5, max_output_bytes=50_000, max_result_tokens=500))
    assert result.startswith("Timed out after 0.5 s.") and count_tokens(result) <= 500


async def test_random_bytes_cost_few_tokens_and_keep_the_exit_code(tmp_path):
    result = text(await run(tmp_path, "echo before; head -c 1000000 /dev/urandom; exit 4"))
    assert result.startswith("before\n") and result.endswith("[exit code 4]")
    assert "[binary data]" in result and count_tokens(result) < 150


async def test_a_progress_bar_leaves_its_last_state(tmp_path):
    result = text(await run(tmp_path, r"printf '\r\033[32m%s of 10000\033[0m' $(seq 10000); echo; echo ok"))
    assert result.startswith("10000 of 10000\nok") and count_tokens(result) < 100


async def test_only_the_sessions_environment_is_passed_and_none_of_it_is_stored(
    tmp_path, private_home, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    rig = shell_rig(tmp_path)
    rig.session = attrs.evolve(rig.session, env={**rig.session.env, "GIVEN": "given-value"})
    command = "env >seen; ps eww -p $PPID >>seen; true"
    async with rig.open() as operations:
        await operations.run(rig.operation(operations, "shell", command=command))
    assert "GIVEN=given-value" in rig.read("seen") and "sk-hidden" not in rig.read("seen")
    stored = b"".join(path.read_bytes() for path in private_home.rglob("*") if path.is_file())
    assert command.encode() in stored and b"given-value" not in stored and b"sk-hidden" not in stored


def test_the_schema_is_small():
    assert count_tokens(json.dumps(attrs.asdict(bash().spec))) <= 200


def test_a_call_becomes_work():
    work = bash().translate({"command": "ls", "timeout": 5, "background": True})
    assert (work.timeout, work.background, work.needs_approval) == (5, True, False)
    assert bash().translate({"command": "ls", "timeout": 0, "background": None}).timeout is None
    careful = bash(needs_approval=lambda arguments: "rm" in arguments["command"])
    assert [careful.translate({"command": each}).needs_approval for each in ("ls", "rm x")] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "command must be"),
        ({"command": " "}, "command must be"),
        ({"command": ["ls"]}, "command must be"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "ls", "timeout": -1}, "timeout must be"),
        ({"command": "ls", "timeout": 10**400}, "timeout must be"),
        ({"command": "ls", "timeout": True}, "timeout must be"),
        ({"command": "ls", "background": "yes"}, "background must be"),
        ({"command": "ls", "cwd": "/"}, "not 'cwd'"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ToolError, match=cause):
        bash().translate(arguments)


def test_a_call_with_one_meaning_is_accepted_and_the_predicate_sees_that_meaning():
    seen = []
    arguments = {"command": "ls", "description": "List", "timeout": "30", "background": "false"}
    work = bash(needs_approval=seen.append).translate(arguments)
    assert (work.timeout, work.background) == (30, False)
    assert seen == [{"command": "ls", "timeout": 30, "background": False}]


async def test_an_orphan_that_exits_first_is_collected_and_leaves_the_exit_code_alone(tmp_path):
    start = "orphan=$(sh -c 'sleep 0.05; exit 7' >/dev/null & echo $!)"
    command = f"{start}; while kill -0 $orphan 2>/dev/null; do sleep 0.01; done; exit 3"
    assert text(await run(tmp_path, command)) == "[exit code 3]"
