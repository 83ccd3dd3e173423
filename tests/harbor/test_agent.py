"""Whole Harbor trials, verifier included, on the stand-in and a scripted model. Harbor needs Python 3.12."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import AsyncMock

import pytest

from harness.testing import ProviderServer, call
from harness.testing.server.faults import HttpError
from tests.tools import plain_mcp_server
from tests.tools.test_mcp import serving

UNSHARE = ["unshare", "--map-root-user", "--mount", "true"]


def lacking():
    if not find_spec("harbor"):
        return "these tests need Python 3.12 and the extra harbor"
    if not shutil.which("unshare") or subprocess.run(UNSHARE).returncode:
        return "the stand-in needs a mount namespace"
    return None


if why := lacking():
    if os.environ.get("HARNESS_TEST_HARBOR"):
        pytest.fail(why)
    pytest.skip(why, allow_module_level=True)

INSTRUCTION = """-x: write "it's $(touch injected)" to the file, and leave a sérver running."""
TIME_LIMIT = 60


class Loop(asyncio.SelectorEventLoop):
    skipped = 0

    def time(self):
        return super().time() + self.skipped

    def skip(self, seconds):
        self.skipped += seconds
        self.call_soon_threadsafe(lambda: None)


@pytest.fixture
def runner():
    with asyncio.Runner(loop_factory=Loop) as runner:
        yield runner


@pytest.fixture
def trial(tmp_path, monkeypatch, runner):
    # Otherwise Harbor and LiteLLM call home.
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-key")
    from harbor.models.trial.config import TrialConfig
    from harbor.trial.trial import Trial

    def run(script, check, *, model="openai/gpt-5.5", task="", install=False, **options):
        if not install:  # The stand-in has this environment's command on its PATH.
            monkeypatch.setattr("harness.harbor.Harness.install", AsyncMock())
        files = {
            "task.toml": f"[agent]\ntimeout_sec = {TIME_LIMIT}\n{task}",
            "instruction.md": INSTRUCTION,
            "environment/Dockerfile": "FROM scratch\n",
            "tests/test.sh": f"#!/bin/bash\n({check}) && r=1 || r=0\necho $r >/logs/verifier/reward.txt\n",
        }
        for name, text in files.items():
            (tmp_path / "task" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "task" / name).write_text(text, "utf-8")
        config = TrialConfig(
            task={"path": tmp_path / "task"},
            trials_dir=tmp_path,
            trial_name="trial",
            environment={"import_path": "tests.harbor.stand_in:StandIn"},
            agent={
                "import_path": "harness.harbor:Harness",
                "model_name": model,
                "skip_model_parsing": True,
                "kwargs": options,
            },
        )

        async def go():
            return await (await Trial.create(config)).run()

        with ProviderServer(script, key="made-up-key") as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            return runner.run(go()), server

    return run


def trajectory(tmp_path):
    return json.loads((tmp_path / "trial/agent/trajectory.json").read_bytes())


def test_a_task_is_solved_verified_and_billed(trial, tmp_path):
    serve = "(for _ in $(seq 600); do [ -e ping ] && touch pong && break; sleep 0.1; done) >/dev/null 2>&1 &"
    check = "touch ping; timeout 30 sh -c 'until [ -e pong ]; do sleep 0.1; done' && [ ! -e injected ]"
    script = [call("Bash", command=f"pwd; env; {serve}"), "Done."]
    result, server = trial(script, check, reasoning_effort="high")
    assert (result.exception_info, result.verifier_result.rewards) == (None, {"reward": 1})
    assert result.agent_info.version == trajectory(tmp_path)["agent"]["version"]
    first, second = (each.body for each in server.requests)
    assert (first["input"][1]["content"], first["reasoning"]) == (INSTRUCTION, {"effort": "high"})
    output = second["input"][-1]["output"]
    assert "/app\n" in output
    assert "made-up-key" not in output
    spent = result.agent_result
    assert (spent.n_input_tokens, spent.n_output_tokens) == (server.usage.prompt, server.usage.output)
    assert spent.cost_usd > 0


def test_a_tasks_skills_and_mcp_servers_reach_the_model(trial, tmp_path, monkeypatch):
    (skill := tmp_path / "the task's skills/release").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: release\ndescription: Cut a release.\n---\nTag it blue.\n")
    monkeypatch.setenv("TEAM_TOKEN", "secret-${HOME}")
    start = 'word=literal; echo "${word} $REGION $OPENAI_API_KEY." >started; exec "$@"'
    arguments = ["-c", start, "sh", sys.executable, "-S", plain_mcp_server.__file__]
    script = [
        [
            call("SkillUse", name="release"),
            call("local__do", touch="touched"),
            call("old__about"),
            call("Bash", command="env"),
        ],
        "Done.",
    ]
    with serving("sse") as url:
        task = f"""
            [environment]
            skills_dir = {json.dumps(str(skill.parent))}
            env = {{ REGION = "north" }}
            [[environment.mcp_servers]]
            name = "local"
            transport = "stdio"
            command = "sh"
            args = {json.dumps(arguments)}
            [[environment.mcp_servers]]
            name = "old"
            url = "{url}"
            headers = {{ Authorization = "Bearer ${{TEAM_TOKEN}}" }}
            [[environment.mcp_servers]]
            name = "wrong"
            transport = "streamable-http"
            url = "{url}/wrong"
        """
        check = "grep -Fx 'literal north .' started && [ -e touched ] && [ ! -e /installed-agent/mcp.json ]"
        result, server = trial(script, check, task=task, preset="full")
    assert (result.exception_info, result.verifier_result.rewards) == (None, {"reward": 1})
    loaded, _, about, variables = (item.text for item in server.requests[-1].request.items[-4:])
    assert "Tag it blue." in loaded
    assert json.loads(about)["headers"]["authorization"] == "Bearer secret-${HOME}"
    assert "REGION=north" in variables and "Bearer" not in variables and "MCP_AUTH" not in variables
    assert "'wrong': HTTP 404" in (tmp_path / "trial/agent/stderr.txt").read_text()


def test_the_time_limit_stops_the_session_before_the_verifier(trial, runner, tmp_path):
    def script(_):
        runner.get_loop().skip(TIME_LIMIT)
        return call("Bash", command="sleep 60")

    result, _ = trial(script, "true")
    assert result.exception_info.exception_type == "AgentTimeoutError"
    last = json.loads((tmp_path / "trial/agent/events.jsonl").read_bytes().splitlines()[-1])
    assert (last["type"], last["status"]) == ("result", "stopped")
    assert trajectory(tmp_path)["extra"]["closed"] == "stopped"


def test_a_budget_is_no_error(trial, tmp_path):
    result, server = trial(lambda _: call("Bash", command="true"), "false", max_turns=1)
    assert (result.exception_info, result.verifier_result.rewards) == (None, {"reward": 0})
    assert len(server.requests) == 1


def test_a_failed_model_is_an_error_that_names_the_cause(trial, tmp_path):
    result, _ = trial([HttpError(403)], "false")
    assert "403" in result.exception_info.exception_message
    assert "403" in trajectory(tmp_path)["steps"][-1]["message"]


def test_an_unknown_provider_is_refused_at_once(trial):
    with pytest.raises(ValueError, match="provider/name"):
        trial([], "true", model="gpt-5.5")


@pytest.mark.skipif(not os.environ.get("HARNESS_TEST_HARBOR"), reason="it downloads: set HARNESS_TEST_HARBOR")
def test_it_installs_itself_with_mcp_if_the_task_needs_that(trial):
    task = f"""
        [[environment.mcp_servers]]
        name = "local"
        transport = "stdio"
        command = "{sys.executable}"
        args = ["{plain_mcp_server.__file__}"]
    """
    check = "/installed-agent/bin/harness --version && [ -e touched ]"
    result, _ = trial([call("local__do", touch="touched"), "Done."], check, task=task, install=True)
    assert (result.exception_info, result.verifier_result.rewards) == (None, {"reward": 1})
