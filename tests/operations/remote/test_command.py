"""`harness worker` as a real process, and agents that use it."""

import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

import harness
from benchmarks import links
from harness.testing import ProviderServer, ScriptedModel, call

HARNESS = [sys.executable, "-m", "harness"]


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("HARNESS_WORKER_TOKEN", "the-token")


@contextmanager
def started(argv, **options):
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def results(worker, *calls, tools=(), **options):
    model = ScriptedModel([list(calls), "Done."])
    settings = harness.Settings(grace=600)
    tools = [harness.tools.bash(), *tools]
    harness.Agent(model, tools=tools, operations=worker, settings=settings, **options).run_sync("Go.")
    return [item.text for item in model.requests[-1].items[2:]]


def test_commands_run_there_without_secrets_and_functions_run_here(tmp_path, monkeypatch):
    def pid() -> int:
        """This process."""
        return os.getpid()

    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    with started([*HARNESS, "worker", "--port", "0", "-C", tmp_path]) as (process, url):
        assert re.fullmatch(r"ws://127\.0\.0\.1:\d+", url)
        monkeypatch.setenv("ONLY_HERE", "private")
        calls = call("Bash", command="pwd -P"), call("Bash", command="env"), call("pid")
        folder, env, caller = results(harness.Worker(url), *calls, tools=[pid], env={"GIVEN": "yes"})
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert (folder, caller) == (str(tmp_path.resolve()), str(os.getpid()))
    assert "GIVEN=yes" in env
    assert not re.search("sk-hidden|the-token|ONLY_HERE", env)


def test_harness_run_needs_the_right_token_and_sends_none_of_its_environment(tmp_path):
    script = [call("Bash", command="env >seen"), "Done."]
    with (
        started([*HARNESS, "worker", "--port", "0", "-C", tmp_path]) as (_, url),
        ProviderServer(script) as server,
    ):

        def run(token):
            argv = [*HARNESS, "run", "-m", "chat/any", "--base-url", server.url, "--worker", url, "Go."]
            env = os.environ | {"HARNESS_WORKER_TOKEN": token, "ONLY_HERE": "private"}
            return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=120)

        for token, cause in [("", "needs a token"), ("wrong", "refused the token")]:
            refused = run(token)
            assert refused.returncode and cause in refused.stderr and "Traceback" not in refused.stderr
        assert not (tmp_path / "seen").exists()
        assert run("the-token").stdout == "Done.\n"
    assert "ONLY_HERE" not in (tmp_path / "seen").read_text()


def test_it_serves_tls(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with started([*HARNESS, "worker", "--port", "0", "--cert", tmp_path / "pem"]) as (_, url):
        assert results(harness.Worker(url, tls=trusting), call("Bash", command="echo ok")) == ["ok"]


@pytest.mark.parametrize(
    ("token", "options", "cause"),
    [("", [], "set HARNESS_WORKER_TOKEN"), ("t", ["--cert", __file__], "cannot load a certificate")],
)
def test_it_refuses_to_start_in_one_line(token, options, cause):
    env = os.environ | {"HARNESS_WORKER_TOKEN": token}
    argv = [*HARNESS, "worker", "--port", "0", *options]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode and not done.stdout
    assert cause in done.stderr and done.stderr.count("\n") == 1


def can_confine():
    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.mark.skipif(not can_confine(), reason="needs bubblewrap, and permission to create namespaces")
def test_the_bubblewrap_recipe_confines_commands(tmp_path):
    page = (Path(__file__).parents[3] / "docs/workers.md").read_text()
    recipe = re.search(r"```sh\n(prefix=.*?)```", page, re.DOTALL)[1]
    work, records, private = (tmp_path / name for name in ("work", "records", "private"))
    work.mkdir(), records.mkdir(), private.write_text("private")
    env = os.environ | {"WORKSPACE": str(work), "RECORDS": str(records), "PORT": "0", "OUTSIDE": "1"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    commands = {
        "echo hi >made && cat made": "hi",
        f"test -e {private} || echo hidden": "hidden",
        f"for d in / /usr {sys.prefix}; do test -w $d || echo no; done": "no\nno\nno",
        f"test -e /proc/{os.getpid()} || echo alone": "alone",
        "echo ${OUTSIDE:-clean}": "clean",
    }
    with started(["sh", "-c", recipe], env=env) as (_, url):
        found = results(harness.Worker(url), *(call("Bash", command=each) for each in commands))
    assert found == list(commands.values())
    assert (work / "made").read_text() == "hi\n"


async def test_each_kind_of_cut_and_kill_repeats_nothing_and_loses_nothing(tmp_path):
    done, breaches = await links.measure(tmp_path, faults=len(links.FAULTS), seed=1)
    assert done["faults with calls under way"] and done["calls"] >= 4
    assert not any(breaches.values()), breaches
