"""`Recall` is no tool of the agent's, so every way of opening a session must bring it back."""

import sys

import harness
from harness.testing import ProviderServer, ScriptedModel, call
from tests.cli.process import using
from tests.cli.show_kit import command
from tests.operations.remote.test_command import started

BULK = [call("Bash", command=f"echo marmalade{n}; seq 3000") for n in range(3)]
SMALL = {"compact_at": 7000, "keep_tokens": 0}


def test_the_command_recalls_in_a_later_process_what_an_earlier_one_evicted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    with ProviderServer([*BULK, "Done.", call("Recall", item="c1"), "Found."]) as server:
        assert "compacted: " in command("run", "Go", "--session", "s", *small, *using(server))[2]
        assert not any("marmalade0" in item.text for item in server.requests[-1].request.items)
        assert command("resume", "s", "Which word?")[:2] == (0, "Found.\n")
    assert "marmalade0" in server.requests[-1].request.items[-1].text


def test_recall_runs_in_the_harness_when_commands_run_on_a_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_WORKER_TOKEN", "the-token")
    model = ScriptedModel([*BULK, call("Recall", item="c1"), "Found."])
    argv = [sys.executable, "-m", "harness", "worker", "--port", "0"]
    with started(argv, cwd=tmp_path) as (_, url):
        tools, settings = [harness.tools.bash()], harness.Settings(**SMALL)
        harness.Agent(model, tools=tools, operations=harness.Worker(url), settings=settings).run_sync("Go")
    assert (
        model.requests[-1]
        .items[-1]
        .text.startswith('<tool_output recalled="c1" kind="Bash result">\nmarmalade0')
    )
