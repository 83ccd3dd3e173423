"""What only a real process shows: signals, kill -9 and a terminal."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
import trio

import harness
from benchmarks import resumes
from harness.cli.live import LiveReport
from harness.testing import ProviderServer, ScriptedModel, call
from harness.testing.server import Slow
from tests.cli.process import HARNESS, lines, start, using, wait_for
from tests.cli.show_kit import command
from tests.operations.shells import files_under, lives

SHOW_CURSOR, HIDE_CURSOR = b"\x1b[?25h", b"\x1b[?25l"


@contextmanager
def in_mid_command(workspace):
    """Yields the harness, and the process id of its command."""
    mark = workspace / "pid"
    with (
        ProviderServer([call("Bash", command="echo $$ >pid; sleep 600"), "I see."]) as server,
        start("run", "Go", "--json", "--session", "s", "-C", workspace, *using(server)) as process,
    ):
        try:
            wait_for(lambda: mark.exists() and mark.read_text())
            yield process, mark.read_text()
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_session_hard_and_the_result_is_printed(tmp_path, number):
    with in_mid_command(tmp_path) as (process, pid):
        process.send_signal(number)
        out, _ = process.communicate(timeout=60)
    assert (process.returncode, lines(out)[-1]["status"]) == (128 + number, "stopped")
    assert not lives(pid)


def test_the_tests_can_send_sigint_when_pytest_starts_with_it_ignored(pytestconfig):
    arguments = [sys.executable, "-m", "pytest", "-q", "tests/session/test_leaving.py", "-k", "ctrl_c"]
    ignoring = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *arguments]
    ended = subprocess.run(ignoring, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 0, ended.stdout


@pytest.mark.parametrize("verb", ["stop", "rm"])
def test_a_session_is_busy_until_its_owner_dies_and_then_its_command_can_be_ended(
    tmp_path, private_home, verb
):
    with in_mid_command(tmp_path) as (process, pid):
        for attempt in ("resume", "rm"):
            code, _, err = command(attempt, "s")
            assert (code, err.count("\n"), "busy" in err) == (1, 1, True)
        process.kill()
        process.wait()
        assert lives(pid)
        assert command(verb, "s")[0] == 0
        assert not lives(pid)
        if verb == "stop":
            assert command("resume", "s")[:2] == (0, "I see.\n")
        else:
            assert files_under(private_home) == []


def test_stop_ends_the_children_that_a_detached_session_left(tmp_path):
    async def reply(request):
        if len(request.items) > 1:
            asked_again.set()
            await trio.sleep_forever()
        return call("Bash", command="sleep 600 & echo $! >pid")

    async def leave():
        agent = harness.Agent(ScriptedModel(reply), tools=[harness.tools.bash()], workspace=tmp_path)
        async with agent.open("s") as session:
            await session.send("Serve.")
            await asked_again.wait()
            await session.detach(0)

    asked_again = trio.Event()
    trio.run(leave)
    pid = (tmp_path / "pid").read_text()
    assert lives(pid)
    assert command("stop", "s")[0] == 0
    assert not lives(pid)


def test_a_reader_that_has_left_detaches_the_session(tmp_path):
    theirs, ours = os.pipe()
    os.close(theirs)
    with ProviderServer([Slow(call("Bash", command="true"), 1)]) as server, open(ours, "wb") as pipe:
        arguments = [*HARNESS, "run", "Go", "--json", "-C", tmp_path, *using(server)]
        ended = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (ended.returncode, b"harness resume" in ended.stderr) == (141, True)
    assert lines(command("ls", "--json")[1])[0]["status"] == "detached"


def test_an_answer_that_cannot_be_written_is_one_line_that_names_the_session(tmp_path):
    with ProviderServer(["Lost."]) as server, open(os.devnull, "rb") as unwritable:
        arguments = [*HARNESS, "run", "Go", "--session", "s", "-C", tmp_path, *using(server)]
        ended = subprocess.run(arguments, stdout=unwritable, stderr=subprocess.PIPE, text=True, timeout=120)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "cannot write the output of session s" in ended.stderr


async def test_random_kills_lose_and_repeat_nothing(tmp_path):
    done, breaches = await resumes.measure(tmp_path, kills=6, seed=1)
    assert done["commands"] > 0
    assert not +breaches


def test_the_demo_runs_its_build_once():
    demo = subprocess.run([*HARNESS, "demo"], capture_output=True, text=True, check=True)
    assert "scripted" in demo.stdout.splitlines()[0]
    assert demo.stdout.index("kill -9 ") < demo.stdout.index("The build ran once")


def test_a_terminal_shows_the_text_the_running_calls_and_the_tokens(tmp_path):
    ours, theirs = pty.openpty()
    script = [["Looking now.", call("Bash", command="until [ -e go ]; do sleep 0.02; done")], "All done."]
    env, screen = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}, b""
    meanwhile = b""
    with (
        ProviderServer(script) as server,
        start("run", "Go", "-C", tmp_path, *using(server), stderr=theirs, env=env) as process,
    ):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                screen += data
                if b" s  Bash until" in screen and not meanwhile:
                    meanwhile = screen
                    (tmp_path / "go").touch()
        assert process.communicate()[0] == "All done.\n"
    assert all(words in screen for words in (b"Looking now.", b"turn 1, ", b" tokens in ", b"c1 completed"))
    assert meanwhile.rfind(SHOW_CURSOR) > meanwhile.rfind(HIDE_CURSOR)


async def test_wide_text_leaves_room_for_its_newest_words_and_the_status(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("LINES", "10")
    report = LiveReport()
    report._text = "語" * 1000 + " newest"
    async with harness.Agent(ScriptedModel([]), store=harness.MemoryStore()).open("s") as session:
        with report._console.capture() as shown:
            report._console.print(report._view(session))
    *text, status = shown.get().splitlines()
    assert (len(text) < 10, text[-1].endswith("newest"), "turn 0" in status) == (True, True, True)


def test_a_file_in_the_workspace_cannot_stand_in_for_a_module(tmp_path):
    for name in ("genai_prices", "yaml"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    with ProviderServer(["Fine."]) as server, start("run", "Go", *using(server), cwd=tmp_path) as process:
        assert process.communicate()[0] == "Fine.\n"
    assert not (tmp_path / "ran").exists()
