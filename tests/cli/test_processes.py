"""What only a real process shows: signals, kill -9 and a terminal."""

import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from benchmarks import kills
from harness.testing import ProviderServer, call
from tests.cli.process import HARNESS, lines, start, using, wait_for
from tests.cli.show_kit import command
from tests.operations.shells import files_under, lives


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


@pytest.mark.parametrize("verb", ["stop", "rm"])
def test_a_session_is_busy_until_its_owner_dies_and_then_its_command_can_be_ended(
    tmp_path, private_home, verb
):
    with in_mid_command(tmp_path) as (process, pid):
        for attempt in ("resume", verb):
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


async def test_random_kills_lose_and_repeat_nothing(tmp_path):
    done, breaches = await kills.measure(tmp_path, kills=6, seed=1)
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
    with (
        ProviderServer(script) as server,
        start("run", "Go", "-C", tmp_path, *using(server), stderr=theirs, env=env) as process,
    ):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                screen += data
                if b" s  Bash until" in screen:
                    (tmp_path / "go").touch()
        assert process.communicate()[0] == "All done.\n"
    assert all(words in screen for words in (b"Looking now.", b"turn 1, ", b" tokens in ", b"c1 completed"))


def test_a_file_in_the_workspace_cannot_stand_in_for_a_module(tmp_path):
    for name in ("genai_prices", "httpx_sse", "yaml"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    with ProviderServer(["Fine."]) as server, start("run", "Go", *using(server), cwd=tmp_path) as process:
        assert process.communicate()[0] == "Fine.\n"
    assert not (tmp_path / "ran").exists()
