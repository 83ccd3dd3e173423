"""The command as a real process, with a closed output, a small disk, a damaged log or few descriptors."""

import os
import shlex
import shutil
import subprocess

import pytest

from harness.testing import ProviderServer, call
from harness.testing.server import HttpError
from tests.cli.process import HARNESS, lines, using, wait_for

WAIT = "echo $$ >>pids; until [ -e go ]; do sleep 0.02; done; echo finished"


@pytest.fixture(autouse=True)
def in_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    (tmp_path / "go").touch()


def shell(script, server, *wrapper):
    """Run `script`, in which `harness` is the command and `run` starts the session `s`."""
    harness, options = shlex.join(HARNESS), shlex.join(using(server))
    prelude = f'harness() {{ {harness} "$@"; }}; run() {{ harness run Go --session s {options} "$@"; }}'
    argv = [*wrapper, "bash", "-c", f"{prelude}; {script}"]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120)


def on_small_disk(script, server):
    wrapper = ["bwrap", "--dev-bind", "/", "/", "--size", "20000000", "--tmpfs", os.environ["HARNESS_HOME"]]
    if not shutil.which("bwrap") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs bubblewrap")
    return shell(script, server, *wrapper)


def told(server):
    return "\n".join(item.text for item in server.requests[-1].request.items)


def is_running(tmp_path):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", (tmp_path / "pids").read_text().strip()], capture_output=True
    )
    return state.stdout.strip()[:1] not in (b"", b"Z")


KILLED = "run & until [ -s pids ]; do sleep 0.02; done; kill -9 $(ps -o pid= --ppid $!) $!; wait"
"""Leaves the session crashed, with its command running."""


def test_an_output_that_closes_detaches_and_the_command_runs_on(tmp_path):
    replies = [[call("Bash", command=WAIT), call("Bash", command="until [ -e closed ]; do sleep 0.02; done")]]
    with ProviderServer(lambda request: replies.pop() if replies else "Done.") as server:
        ended = shell("run --json | { grep -m1 -q awaiting; exec <&-; touch closed; }", server)
        assert "harness resume s" in ended.stderr
        assert is_running(tmp_path)
        assert shell("touch go; harness resume s", server).returncode == 0
    assert "finished" in told(server)


def test_a_run_that_parks_says_how_to_resume():
    with ProviderServer(lambda request: HttpError(529, headers={"retry-after": "9999"})) as server:
        ended = shell("run", server)
    assert (ended.returncode, ended.stderr.endswith("harness resume s\n")) == (1, True)


def test_a_flood_of_output_leaves_room_for_the_log():
    flood = call("Bash", command="echo first; yes | head -c 50000000; echo last")
    with ProviderServer([flood, flood, "Done.", "Again."]) as server:
        ended = on_small_disk("run && harness resume s More && harness stop s && harness rm s", server)
    assert (ended.returncode, ended.stdout) == (0, "Done.\nAgain.\n"), ended.stderr
    assert told(server).count("first\ny") == told(server).count("y\nlast") == 2


def test_rm_needs_no_room_and_ends_the_command(tmp_path):
    with ProviderServer([call("Bash", command=WAIT)]) as server:
        fill = "head -c 3000 /dev/zero >>$HARNESS_HOME/sessions/s.jsonl; cat /dev/zero >$HARNESS_HOME/filler"
        ended = on_small_disk(f"{KILLED}; {fill}; harness rm s && harness ls", server)
    assert (ended.returncode, ended.stdout, is_running(tmp_path)) == (0, "", False), ended.stderr


def test_output_that_meets_a_full_disk_is_kept_until_there_is_room():
    filler = shlex.quote(f"{os.environ['HARNESS_HOME']}/filler")
    command = f"cat /dev/zero >{filler} 2>&-; echo precious$((1+1)); (sleep 0.5; rm {filler}) >&- 2>&- &"
    with ProviderServer([call("Bash", command=command), "Done."]) as server:
        assert on_small_disk("run", server).returncode == 0
    assert "precious2" in told(server)


@pytest.mark.parametrize(
    "tool", [call("Bash", command="echo x >>ran"), call("Edit", path="ran", old="a", new="ax")]
)
def test_work_whose_result_the_log_has_lost_never_runs_again(tmp_path, private_home, tool):
    (tmp_path / "ran").write_text("a")
    with ProviderServer([tool, "Done.", "Done."]) as server:
        shell("run", server)
        log = private_home / "sessions/s.jsonl"
        log.write_text(log.read_text().partition('"completed"')[0].rpartition("\n")[0] + "\n")
        result = lines(shell("harness resume s --json", server).stdout)[-1]
    assert (tmp_path / "ran").read_text().count("x") == 1
    assert [each["id"] for each in result["unknown"]] == ["c1"]
    assert "outcome unknown" in told(server)


def damage(log, marker):
    log.write_text(log.read_text().replace(marker, marker.swapcase(), 1))


def test_a_fork_takes_all_that_precedes_the_damage(private_home):
    with ProviderServer(["First.", "Second.", "Third.", "Saved."]) as server:
        shell("run; harness resume s Two; harness resume s Three", server)
        damage(private_home / "sessions/s.jsonl", "Second.")
        assert "harness fork s " in shell("harness resume s", server).stderr
        ended = shell("harness fork s --session t && harness resume t && harness check t >&2", server)
        assert shell("harness fork s --turn 2", server).returncode == 1
    assert (ended.returncode, ended.stdout, "damaged after record" in ended.stderr) == (
        0,
        "t\nSaved.\n",
        True,
    )
    assert told(server) == "Go\nFirst.\nTwo"


@pytest.mark.parametrize("marker", ["nonce", "earlier"])
def test_rm_ends_the_command_of_a_damaged_log(tmp_path, private_home, marker):
    with ProviderServer([call("Bash", command="echo earlier"), call("Bash", command=WAIT)]) as server:
        shell(f"exec >/dev/null 2>&1; {KILLED}", server)
        damage(private_home / "sessions/s.jsonl", marker)
        assert is_running(tmp_path)
        assert shell("harness rm s", server).returncode == 0
    wait_for(lambda: not is_running(tmp_path))


def test_a_refused_first_message_leaves_no_file(private_home):
    with ProviderServer([]) as server:
        options = shlex.join(["--context-window", "1000", *using(server)])
        assert shell(f"seq 9000 | harness run --session s {options}", server).returncode == 2
    assert list((private_home / "sessions").iterdir()) == []


def test_eighty_commands_share_sixty_four_descriptors():
    wait = "echo >>started; until [ $(wc -l <started) = 80 ]; do sleep 0.5; done"
    replies = [[call("Bash", command=f"{wait}; echo result-$(({n})).") for n in range(80)]]
    with ProviderServer(lambda request: replies.pop() if replies else "Done.") as server:
        ended = shell("ulimit -n 64; run", server)
    assert (ended.returncode, "trying again" in ended.stderr) == (0, False)
    assert [n for n in range(80) if f"result-{n}." not in told(server)] == []
