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
from harness.cli.chat.screen import KEY_SECONDS
from harness.testing import ProviderServer
from tests.cli.show_kit import command
from tests.cli.test_chat import script


class Terminal:
    def __init__(self, socket, url):
        self.socket, self.url = socket, url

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
def terminal(tmp_path, request):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with ProviderServer(script) as server, tempfile.TemporaryDirectory() as folder:
        chat = [sys.executable, "-m", "harness", "chat", "--session", "s", "-m", "chat/one"]
        chat += ["--base-url", server.url, "-C", str(tmp_path), *getattr(request, "param", ())]
        terminal = Terminal(f"{folder}/socket", server.url)
        noted = shlex.join(["sh", "-c", 'echo $$ > pid; exec "$@"', "sh", *chat])
        editor = shlex.quote("sh -c 'echo from the editor >> $0'")
        line = f"VISUAL={editor} {noted}; echo status $?; read line"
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


def test_ctrl_c_clears_a_typo_and_spares_the_build(terminal, tmp_path):
    terminal.press("run until [ -e go ]; do sleep 0.02; done", "Enter")
    terminal.shows(" s  Bash until")
    terminal.press("tpyo", "C-c", "fine", "Enter")
    terminal.shows("one heard fine")
    (tmp_path / "go").touch()
    terminal.shows("c1 completed")


@pytest.mark.parametrize("terminal", [("--ask", "Bash")], indirect=True)
def test_one_key_answers_an_approval_and_a_message_does_not(terminal, tmp_path):
    terminal.press("run touch one,touch two,touch three,touch four", "Enter")
    terminal.shows("Allow c1?")
    terminal.press("y")
    terminal.shows("Allow c2?")
    terminal.press("add a test", "Enter")
    terminal.shows("> add a test")
    terminal.press("an", "BSpace")
    time.sleep(2 * KEY_SECONDS)
    terminal.press("BSpace", "n")
    terminal.shows("> /deny c2")
    terminal.press("not that", "Enter")
    terminal.shows("Allow c3?")
    terminal.press("yes", "Enter")
    terminal.shows("Allow c4?")
    terminal.press("a")
    for text in ("denied it. not that", "c1 completed", "c3 completed", "c4 completed"):
        terminal.shows(text)
    assert {path.name for path in tmp_path.iterdir()} == {"pid", "one", "three", "four"}


def test_tab_completes_and_ctrl_g_opens_the_editor(terminal, tmp_path):
    (tmp_path / "long name.txt").write_text("text")
    terminal.press("/und", "Tab")
    terminal.shows("> /undo")
    terminal.press("C-c", "see @lo", "Tab")
    terminal.shows(r"> see @long\ name.txt")
    terminal.press("C-c", "C-g")
    terminal.shows("> from the editor")
    terminal.press("Enter")
    terminal.shows("one heard from the editor")


def test_ctrl_z_gives_the_shell_back_until_fg(terminal, tmp_path):
    terminal.press(f"{shell(terminal, tmp_path)} chat -m chat/two --base-url {terminal.url}", "Enter")
    terminal.shows(", chat/two")
    terminal.press("hel", "C-z")
    terminal.shows("Stopped")
    terminal.press("fg", "Enter")
    terminal.shows("> hel")
    terminal.press("lo", "Enter")
    terminal.shows("two heard hello")


def shell(terminal, folder):
    terminal.tmux("new-window", "-c", folder, "bash", "--norc", "+o", "history")
    return shlex.join([sys.executable, "-m", "harness"])


def test_run_asks_on_a_terminal(terminal, tmp_path):
    run = f"{shell(terminal, tmp_path)} run -m chat/one --base-url {terminal.url} --ask Bash"
    terminal.press(f"{run} 'run echo >> one,echo >> one,touch two,touch three'; echo code $?", "Enter")
    terminal.shows("Allow c1?")
    terminal.press("a")
    terminal.shows("Allow c3?")
    terminal.press("n")
    terminal.shows("Reason")
    terminal.press("not that", "Enter")
    terminal.shows("Allow c4?")
    terminal.press("q")
    terminal.shows("code 4")
    terminal.press(run.replace(" run ", " run -c ") + " hello; echo code $?", "Enter")
    until(lambda: terminal.tmux("capture-pane", "-p").count("Allow c4?") == 2)
    terminal.press("y")
    terminal.shows("code 0")
    assert {path.name for path in tmp_path.iterdir()} == {"pid", "one", "three"}
    assert (tmp_path / "one").read_text() == "\n\n"
    assert "denied it. not that" in command("show", trio.run(FileStore().sessions)[0].id)[1]


def test_ls_on_a_terminal_lists_this_project(terminal, tmp_path):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
        command(
            "run", "-m", "chat/one", "--base-url", terminal.url, "-C", str(tmp_path / name), f"work {name}"
        )
    harness = shell(terminal, tmp_path / "here")
    terminal.press(f"{harness} ls; echo code $?", "Enter")
    terminal.shows("code 0")
    screen = terminal.tmux("capture-pane", "-pJ")
    assert "/here  work here" in screen and "there" not in screen
    terminal.press(f"{harness} ls --all; echo again $?", "Enter")
    terminal.shows("again 0")
    assert "/there  work there" in terminal.tmux("capture-pane", "-pJ")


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
