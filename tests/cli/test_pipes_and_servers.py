"""Piped input and servers, with the command as a real process."""

import signal
import subprocess
from subprocess import PIPE

import pytest

from harness.testing import ProviderServer, call
from tests.cli.process import HARNESS, start, using, wait_for
from tests.cli.show_kit import command
from tests.tools.test_bash import lives


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def told(server):
    return [item.text for item in server.requests[-1].request.items if item.text]


def test_piped_input_joins_the_prompt_even_with_a_stray_byte():
    with ProviderServer(["Fine."]) as server:
        subprocess.run([*HARNESS, "run", "Review", *using(server)], input=b"+caf\xe9\r\n", check=True)
    assert told(server) == ['Review\n\n<document name="standard input">\n+caf\ufffd\n</document>']


def test_a_pipe_that_never_sends_is_named_and_does_not_hang_the_run():
    with (
        ProviderServer(["Fine."]) as server,
        start("run", "Go", "--stdin-wait", 0.1, *using(server), stdin=PIPE, stderr=PIPE) as process,
    ):
        assert (process.wait(), "the model saw none of it" in process.stderr.read()) == (0, True)
    assert told(server) == ["Go"]


def test_input_that_begins_late_follows_as_a_message(tmp_path):
    def log_has_it():
        return "1 failed" in (tmp_path / "store/s.jsonl").read_text()

    script = [call("Bash", command="touch began; until [ -e go ]; do sleep 0.02; done"), "Wait.", "Fixed."]
    options = ["--stdin-wait", 0.1, "--session", "s", "--store", "store"]
    with (
        ProviderServer(script) as server,
        start("run", "Fix", *options, *using(server), stdin=PIPE) as process,
    ):
        wait_for((tmp_path / "began").exists)
        process.stdin.write("1 failed")
        process.stdin.close()
        wait_for(lambda: log_has_it() and len(server.requests) == 2)
        (tmp_path / "go").touch()
        assert (process.wait(), process.stdout.read()) == (0, "Fixed.\n")
    assert any("1 failed" in text for text in told(server))


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, "stop"), (signal.SIGKILL, "resume")])
def test_a_server_lives_through_a_signal_and_its_ending_is_told(tmp_path, number, ending):
    script = [
        call("Bash", command="echo $$ >>pid; echo up; exec sleep 60", server=True, ready="up"),
        call("Bash", command="touch began; until [ -e go ]; do sleep 0.02; done"),
        "Done.",
    ]
    with ProviderServer(script) as server:
        with start(
            "run", "Go", "--session", "s", *using(server), stdin=subprocess.DEVNULL, stderr=PIPE
        ) as run:
            wait_for((tmp_path / "began").exists)
            run.send_signal(number)
            assert ("still runs: end it with harness stop s" in run.stderr.read()) == (ending == "stop")
        assert lives(pid := (tmp_path / "pid").read_text())
        (tmp_path / "go").touch()
        code, _, err = command(ending, "s")
    assert (code, lives(pid), "still runs" in err) == (0, False, False)
    assert ("1 call had not ended" if ending == "stop" else "server c1 has ended: the session closed") in err
