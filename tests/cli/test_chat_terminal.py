"""The chat in a real terminal, which is a tmux server of the test's own."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import pytest
import trio

from harness import FileStore
from harness.testing import ProviderServer
from tests.cli.show_kit import command
from tests.cli.test_chat import script


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *arguments, check=True):
        line = ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *arguments]
        return subprocess.run(line, capture_output=True, text=True, timeout=20, check=check).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, text):
        until(lambda: text in self.tmux("capture-pane", "-p"), lambda: self.tmux("capture-pane", "-p"))


def until(holds, otherwise=lambda: "it never came to that"):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, otherwise()
        time.sleep(0.03)


def closed():
    return trio.run(FileStore().sessions)[0].closed


@pytest.fixture
def terminal(tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with ProviderServer(script) as server, tempfile.TemporaryDirectory() as folder:
        chat = [sys.executable, "-m", "harness", "chat", "--session", "s", "-m", "chat/one"]
        chat += ["--base-url", server.url, "-C", str(tmp_path)]
        terminal = Terminal(f"{folder}/socket")
        noted = shlex.join(["sh", "-c", 'echo $$ > pid; exec "$@"', "sh", *chat])
        line = f"{noted}; echo status $?; read line"
        terminal.tmux("new-session", "-d", "-x", "100", "-y", "50", "-c", tmp_path, "sh", "-c", line)
        try:
            terminal.shows("0 tokens in")
            yield terminal
        finally:
            terminal.tmux("kill-server", check=False)


def test_typing_editing_history_and_interrupting_while_a_command_runs(terminal, private_home):
    terminal.press("run sleep 60", "Enter")
    terminal.shows(" s  Bash sleep 60")
    terminal.press("world", "C-a", "hello ", "Enter")
    terminal.shows("one heard hello world")
    terminal.press("Up")
    terminal.shows("chat/one\n> hello world")
    terminal.press("M-Enter", "again", "Enter")
    terminal.shows("one heard hello world again")
    terminal.press("C-c")
    terminal.shows("c1 canceled")
    terminal.press("slow", "Enter")
    terminal.shows("Let me think")
    terminal.press("C-c")
    terminal.shows("that reply is void")
    terminal.press("C-d")
    terminal.shows("go on with: harness chat --session s")
    terminal.shows("status 0")
    assert (private_home / "chat_history").stat().st_mode & 0o077 == 0


def test_closing_the_terminal_leaves_a_command_running(terminal, tmp_path):
    terminal.press("run until [ -e go ]; do sleep 0.02; done; touch ended", "Enter")
    terminal.shows(" s  Bash until")
    terminal.tmux("kill-server")
    until(lambda: closed() == "detached")
    (tmp_path / "go").touch()
    until((tmp_path / "ended").exists)


def test_sigterm_stops_the_session(terminal, tmp_path):
    terminal.press("run sleep 60", "Enter")
    terminal.shows(" s  Bash sleep 60")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    terminal.shows("status 143")
    assert closed() == "stopped"


def test_without_a_terminal_it_points_to_run():
    assert command("chat") == (2, "", "harness: chat needs a terminal: in a script, use harness run\n")
