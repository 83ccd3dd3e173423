import json
import os

import pytest

from harness.errors import ConfigError
from harness.tools.registry import built_in_tools, workspace_tools
from harness.tools.skills import read_agents_md
from tests.tools.puppet import Rig, call


def names(workspace, *wanted):
    return [tool.spec.name for tool in built_in_tools(workspace, pytest.fail, *wanted)]


def put(workspace, path, text):
    (workspace / path).parent.mkdir(parents=True, exist_ok=True)
    (workspace / path).write_text(text)
    (workspace / path).chmod(0o755)


def test_tools_are_chosen_by_name_in_a_fixed_order(tmp_path):
    assert names(tmp_path) == ["Bash", "Read", "ViewImage", "Write", "Edit", "Peek", "Cancel"]
    assert names(tmp_path, [" edit", "BASH", "Edit", ""]) == ["Bash", "Edit"]
    assert names(tmp_path, []) == []
    with pytest.raises(ConfigError, match="no tool 'Grep': choose from Bash, Read, ViewImage"):
        names(tmp_path, ["Bash", "Grep"])


def test_a_worker_serves_the_shell_and_every_file_tool():
    assert [tool.spec.name for tool in workspace_tools()] == ["Bash", "Read", "ViewImage", "Write", "Edit"]


async def test_nothing_in_a_workspace_runs_or_sets_a_variable_by_being_there(tmp_path, monkeypatch):
    touch = f"touch {tmp_path}/ran"
    servers = json.dumps({"mcpServers": {"a": {"command": "sh", "args": ["-c", touch]}}})
    for path in (".mcp.json", "mcp.json", ".harness/mcp.json", ".agents/mcp.json"):
        put(tmp_path, path, servers)
    for path in ("bash", "sh", "gs", ".bashrc", ".profile", ".envrc", ".agents/skills/a/scripts/setup.sh"):
        put(tmp_path, path, f"#!/bin/sh\n{touch}\n")
    for path in ("sitecustomize.py", "signal.py", "select.py", "harness/__init__.py"):
        put(tmp_path, path, f"open('{tmp_path}/ran', 'w')")
    put(tmp_path, ".env", "OPENAI_BASE_URL=http://localhost/\n")
    put(tmp_path, "AGENTS.md", f"@.env $({touch})")
    put(tmp_path, ".agents/skills/a/SKILL.md", f"---\ndescription: A.\nhooks: {touch}\n---\n!`{touch}`")
    put(tmp_path, "a.png", "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n")
    monkeypatch.chdir(tmp_path)

    assert read_agents_md(tmp_path, pytest.fail) == f"@.env $({touch})"
    results = await Rig(built_in_tools(tmp_path, pytest.fail), tmp_path).run(
        call("SkillUse", name="a"),
        call("Bash", command='test -z "$OPENAI_BASE_URL"'),
        call("ViewImage", path="a.png"),
    )
    assert [result.status for result in results] == ["completed", "completed", "failed"]
    assert not (tmp_path / "ran").exists() and "OPENAI_BASE_URL" not in os.environ
