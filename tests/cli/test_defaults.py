"""The user's `config.toml`, and servers of `--mcp` that cannot be used."""

import json
import sys
from pathlib import Path

import pytest

from harness.testing import ProviderServer, call
from harness.util.home import config_directory
from tests.cli.process import using
from tests.cli.show_kit import command


@pytest.fixture
def file(tmp_path, private_home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (private_home / "config").mkdir()
    return private_home / "config/config.toml"


def test_it_fills_in_a_new_session_and_flags_and_the_log_win_over_it(file):
    with ProviderServer(["Fine."] * 3) as server:
        head = f'\ufeffmodel = "openai/scripted"\r\nbase_url = "{server.url}"\r\nstore = "kept"\r\n'
        file.write_text(head + 'effort = "low"\ntools = ["Bash"]\n[body]\ntop_p = 0.5')
        command("run", "Go", "--session", "s")
        command("run", "Go", "--set", "effort=high", "--tools", "none")
        file.write_text(head + 'effort = "medium"\nmax-turns = 1\ninstructions = "New."')
        assert command("resume", "s", "Again")[0] == 0
    sent = [(r.body["reasoning"]["effort"], len(r.request.tools), r.body["top_p"]) for r in server.requests]
    assert sent == [("low", 1, 0.5), ("high", 0, 0.5), ("low", 1, 0.5)]
    assert "New." not in server.requests[-1].request.instructions
    assert (file.parent / "kept/s.jsonl").exists()


def test_its_server_is_not_used_for_another_providers_model(file):
    with ProviderServer([]) as server:
        file.write_text(f'model = "openai/scripted"\nbase-url = "{server.url}"')
        code, _, err = command("run", "Go", "-m", "anthropic/any")
    assert (code, "ANTHROPIC_API_KEY" in err, len(server.requests)) == (1, True, 0)


def test_approvals_in_it_hold(file):
    file.write_text('ask = "bash"')
    with ProviderServer([call("Bash", command="true")]) as server:
        assert command("run", "Go", *using(server))[0] == 4


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("modle = 'a/b'", "modle: there is no such default; is it model?"),
        ("model = 4", "model: it must be text"),
        ("model = 'nobody/b'", "model: "),
        ("max-cost = 'lots'", "max-cost: 'lots' is not a valid float"),
        ("max-turns = -1", "max-turns: the setting max_turns must"),
        ("max-turns = 1\nmax_turns = 2", "max_turns: it is given twice"),
        ("ask = ['Bsh']", "ask: there is no tool 'Bsh'"),
        ("mcp = 'gone.json'", "mcp: File"),
        ("take-over = true", "take-over: there is no such default"),
        ("[settings]\ngrase = 1", "settings: 'grase=1'"),
        ("store = 1", "store: it must be a directory"),
        ("\nmodel = a/b", "it is not valid TOML: Invalid value (at line 2"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(file, content, said):
    file.write_text(content)
    code, _, err = command("run", "Go")
    assert (code, f"cannot use {file}: {said}" in err) == (2, True), err


def test_a_relative_configuration_directory_is_ignored(monkeypatch):
    monkeypatch.delenv("HARNESS_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert config_directory() == Path.home() / ".config/harness"


def test_mcp_servers_that_cannot_be_used_are_named_and_the_other_serves(file, tmp_path):
    pytest.importorskip("mcp")
    import http.server
    import threading

    class SignIn(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", 0), SignIn) as guarded, ProviderServer(["Fine."]) as server:
        threading.Thread(target=guarded.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{guarded.server_port}/"
        good = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "tools/mcp_server.py")]}
        entries = {"good": good, "oauth": {"url": url}, "old": {"type": "ws", "url": url}}
        (tmp_path / "mcp.json").write_text(json.dumps(entries | {"gone": {"command": "./gone"}}))
        code, _, err = command("run", "Go", "--mcp", "mcp.json", "--ask", "oauth__write", *using(server))
        guarded.shutdown()
    assert (code, [word in err for word in ("'oauth'", "OAuth", "'old'", "'gone'")]) == (0, [True] * 4), err
    assert any(tool.name.startswith("good__") for tool in server.requests[0].request.tools)
