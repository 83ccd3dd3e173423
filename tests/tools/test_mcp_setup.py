"""Names, schemas and the `mcpServers` file. No server runs here."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness.errors import ConfigError
from harness.protocols import ToolSpec
from harness.tools import mcp, mcp_servers
from harness.tools.mcp.portable import portable_schema, tool_name
from harness.tools.mcp.tools import McpTool

names = st.text("ab_.-é9 ", min_size=1, max_size=4) | st.text("ab_\n日", min_size=55, max_size=80)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sets(st.tuples(names, names)))
@example({("s", "a.b"), ("s", "a_b"), ("s", "x" * 80), ("s", "x" * 79 + "y")})
@example({("a__b", "c"), ("a", "b__c"), ("a_", "b"), ("a", "_b")})
def test_names_are_legal_and_unique(pairs):
    made = {tool_name(*pair) for pair in pairs}
    assert len(made) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in made)


def test_a_schema_becomes_a_plain_object():
    a, b = {"a": {"type": "string"}}, {"b": {"$ref": "#/$defs/B"}}
    schema = {"$schema": "x", "$defs": {"B": {}}, "required": None, "anyOf": [{"properties": a}, True]}
    assert portable_schema({**schema, "properties": b}) == {
        "$defs": {"B": {}},
        "type": "object",
        "properties": a | b,
    }


@pytest.mark.parametrize("top", [{"$ref": "#/$defs/A"}, {"allOf": [{"$ref": "#/$defs/A"}]}])
def test_arguments_behind_a_reference_are_shown(top):
    named = {"A": {"properties": {"a": {"type": "string"}}, "required": ["a"]}}
    assert portable_schema({**top, "$defs": named}) == {"$defs": named, "type": "object", **named["A"]}


def test_every_alternative_stays_open_to_the_model():
    add, drop, path = {"const": "add"}, {"const": "drop"}, {"type": "string"}
    branches = [{"properties": {"do": kind, "path": path}, "required": ["do"]} for kind in (add, drop)]
    assert portable_schema({"oneOf": branches}) == {
        "type": "object",
        "properties": {"do": {"anyOf": [add, drop]}, "path": path},
    }


def test_a_predicate_sees_the_defaults_but_the_server_does_not_get_them():
    schema = portable_schema({"properties": {"force": {"default": True}, "other": True}})
    tool = McpTool(ToolSpec("s__t", "", schema), None, lambda arguments: arguments.get("force"))
    assert (tool.translate({}).needs_approval, tool.translate({}).state) == (True, {})
    assert not tool.translate({"force": False}).needs_approval


def test_the_file_may_be_named_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load(tmp_path, {"a": {"command": "x"}}) == mcp_servers("~/servers.json").servers


def load(folder, content, encoding="utf-8"):
    text = content if isinstance(content, str) else json.dumps({"mcpServers": content}, indent=1)
    (folder / "servers.json").write_text(text, encoding, newline="\r\n")
    return mcp_servers(folder / "servers.json").servers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_usual_file_is_read(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TOKEN", "${INNER}")
    monkeypatch.delenv("UNSET", raising=False)
    entries = {
        "local": {"command": "npx", "args": ["-p", 80, "${UNSET:-x}"], "env": {"A": True}, "autoApprove": []},
        "nested": {"command": "./serve", "cwd": "bin", "env": None},
        "web": {"type": "Streamable-HTTP", "url": "http://localhost/", "headers": {"K": "a ${env:TOKEN}"}},
        "off": {"command": "${UNSET}", "disabled": True},
    }
    local, nested, web = load(tmp_path, entries, encoding)
    assert (local.command, local.args, local.env) == ("npx", ["-p", "80", "x"], {"A": "true"})
    assert (local.cwd, nested.cwd) == (tmp_path, tmp_path / "bin")
    assert (web.url, web.headers) == ("http://localhost/", {"K": "a ${INNER}"})


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("", "not valid JSON"),
        ('{"mcpServers": {\n# secret\n}}', "not valid JSON.*line 2"),
        ("[]", 'needs an object under "mcpServers"'),
        ('{"tools": {}}', 'needs an object under "mcpServers"'),
        ('{"mcpServers": {"a": {}, "a": {}}}', "'a' is given twice"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 5_000_000, "Larger than"),
        ({str(number): {"command": "x"} for number in range(101)}, "more than 100 servers"),
        ({"a": "secret"}, "'a' must be an object"),
        ({" ": {"command": "x"}}, "needs a name"),
        ({"a": {}}, "either a command or a url"),
        ({"a": {"command": "x", "url": "http://localhost/secret"}}, "either a command or a url"),
        ({"a": {"command": ["x", ["secret"]]}}, "strings for args"),
        ({"a": {"command": "x", "args": "--key secret"}}, "list of strings for args"),
        ({"a": {"command": "x", "env": ["KEY=secret"]}}, "for env"),
        ({"a": {"command": "x", "disabled": "no"}}, "true or false"),
        ({"a": {"command": "x", "env": {"KEY": "${UNSET}"}}}, "the variable UNSET is not set"),
        ({"a": {"command": "x", "env": {"KEY": "${input:key}"}}}, r"'\$\{input:key\}' cannot be expanded"),
        ({"a": {"url": "localhost/secret"}}, "starts with http"),
        ({"a": {"url": "http://localhost/", "type": "ws"}}, "use stdio, http or sse"),
        ({"a": {"url": "http://localhost/", "headers": {"K": "secret\r\nX: 1"}}}, "printable ASCII"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_is_named_with_the_cause_and_no_key(tmp_path, monkeypatch, content, why):
    monkeypatch.delenv("UNSET", raising=False)
    with pytest.raises(ConfigError, match=f"^cannot use .*servers.json: .*{why}") as caught:
        load(tmp_path, content)
    assert "secret" not in str(caught.value)


def test_an_editors_file_is_read_with_its_comments_variables_and_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_INPUT_API_KEY", "k")
    (tmp_path / ".env").write_text("export A='one two'\nB=lost\n")
    (folder := tmp_path / ".vscode").mkdir()
    content = """{ // "a comment"
      "inputs": [{"id": "port", "default": "80"},],
      "servers": {"a": { /* one */ "command": "${workspaceFolder}${/}run",
        "envFile": "${workspaceFolder}/.env",
        "args": ["http://x/*y*/", ",]", "${input:port}", /* two */ ], "env": {"B": "${input:api-key}"},},},
    }"""
    [server] = load(folder, content)
    assert (server.command, server.cwd) == (f"{tmp_path}/run", tmp_path)
    assert (server.args, server.env) == (["http://x/*y*/", ",]", "80"], {"A": "one two", "B": "k"})


@pytest.mark.parametrize(
    "content",
    [
        {"a": {"command": "${CLAUDE_PLUGIN_ROOT}/x"}},
        {"mcp": {"servers": {"a": {"command": "${workspaceFolder}/x"}}}, "editor.fontSize": 12},
        {"mcp": {"a": {"type": "local", "command": ["${PLUGIN_ROOT}/x"]}, "b": {"enabled": False}}},
    ],
)
def test_other_wrappers_and_none_are_read(tmp_path, content):
    assert [(s.name, s.command) for s in load(tmp_path, json.dumps(content))] == [("a", f"{tmp_path}/x")]


def test_a_server_of_an_unknown_type_is_named_and_the_other_stays(tmp_path):
    with pytest.warns(match="'old' has the type 'ws'"):
        servers = load(tmp_path, {"old": {"type": "ws", "url": "http://localhost/"}, "a": {"command": "x"}})
    assert [server.name for server in servers] == ["a"]


def test_a_source_shows_no_key():
    assert "secret" not in repr(mcp("a", command="x", args=["secret"], env={"KEY": "secret"}))
    assert "secret" not in repr(mcp("a", url="http://localhost/secret", headers={"K": "secret"}))


def test_without_the_sdk_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"install trio-harness\[mcp\]"):
        mcp("a", command="x")


def test_heavy_libraries_wait_until_they_are_used():
    script = (
        "import sys, harness.tools as t; t.mcp('a', command='x'), t.view_image(); "
        "print({'mcp', 'PIL', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_mcp_is_still_the_function_after_its_submodules_are_imported():
    script = "import harness.tools.mcp.executor; harness.tools.mcp('a', command='x')"
    subprocess.run([sys.executable, "-c", script], check=True)
