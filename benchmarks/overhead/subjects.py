"""The programs under test: how to start each, and how a model runs a command with its tools."""

import json
import re
import sys
import sysconfig
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

from attrs import evolve, frozen

from benchmarks.overhead.install import folder_of
from benchmarks.overhead.programs.common import MODEL, Job
from benchmarks.overhead.server import SCRIPT_TOOL
from harness.records.content import ToolCall
from harness.testing import call

Kind: TypeAlias = Literal["floor", "library", "command", "variant"]
"""A `variant` is a command that waits in another way, and is measured only for that."""

FLOOR, LEAN_FLOOR = "floor", "floor, encoding once"
OURS, OUR_COMMAND = "harness", "harness run"
LIBRARIES = {"pydantic-ai": "pydantic_ai", "openai-agents": "openai_agents", "LangGraph": "langgraph"}


@frozen
class Subject:
    """One of our programs, built on some library. Runs in a new directory with its `home` and `state`."""

    name: str
    kind: Kind
    launcher: tuple[str | Path, ...]
    options: tuple[str, ...] = ()

    def prepare(self, job: Job, folder: Path, url: str) -> list[str | Path]:
        """Write the subject's files into `folder`, and return its command line."""
        return [*self.launcher, json.dumps(job), *self.options]

    def run(self, command: str, *, patient: bool = False) -> ToolCall:
        """A `patient` model asks for the longest wait that its tools allow."""
        return call("shell", command=command)

    def poll(self, body: bytes, *, patient: bool) -> ToolCall | None:
        """Return the call with which a model polls a running command."""
        return None


class HarnessCommand(Subject):
    def prepare(self, job: Job, folder: Path, url: str) -> list[str | Path]:
        options = ["--json", "-m", f"openai/{MODEL}", "--store", "state", "--session", "s0"]
        if self.options:
            (folder / "project").mkdir(exist_ok=True)
        return [*self.launcher, "run", *options, *self.options, job.prompt]

    def in_project(self) -> Subject:
        """As a user runs it: in a workspace that holds neither the store nor the home directory."""
        return evolve(self, options=("-C", "project"))

    def run(self, command: str, *, patient: bool = False) -> ToolCall:
        return call("Bash", command=command)


CODEX_CONFIG = """
model = "{model}"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}

[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false

[model_providers.mock]
name = "mock"
base_url = "{url}"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


class Codex(Subject):
    model: ClassVar[str] = MODEL

    def prepare(self, job: Job, folder: Path, url: str) -> list[str | Path]:
        (folder / "home/.codex").mkdir(exist_ok=True)
        (folder / "home/.codex/config.toml").write_text(CODEX_CONFIG.format(model=self.model, url=url))
        resume = ["resume", "--last"] if job.resume else []
        return [*self.launcher, "exec", "--json", "--skip-git-repo-check", *resume, job.prompt]

    def run(self, command: str, *, patient: bool = False) -> ToolCall:
        # A login shell, its default, would read the machine's profile at every call.
        return call(
            "exec_command", cmd=command, login=False, **({"yield_time_ms": 30_000} if patient else {})
        )

    def poll(self, body: bytes, *, patient: bool) -> ToolCall | None:
        if not (running := re.findall(rb"Process running with session ID (\d+)", body)):
            return None
        return call(
            "write_stdin", session_id=int(running[-1]), **({"yield_time_ms": 300_000} if patient else {})
        )


class ScriptingCodex(Codex):
    """With this model, Codex's tools are called from JavaScript, and a script may do the polling."""

    model = "gpt-6.3-astra"

    def run(self, command: str, *, patient: bool = False) -> ToolCall:
        start = f"await tools.exec_command({super().run(command, patient=patient).arguments})"
        if not patient:
            return ToolCall(SCRIPT_TOOL, f"text({start});")
        poll = "await tools.write_stdin({session_id: last.session_id, yield_time_ms: 300000})"
        script = f"let last = {start}; text(last); while (last.session_id) text(last = {poll});"
        return ToolCall(SCRIPT_TOOL, '// @exec: {"yield_time_ms": 300000}\n' + script)

    def poll(self, body: bytes, *, patient: bool) -> ToolCall | None:
        if not (running := re.findall(rb'session_id\\":(\d+)', body)):
            return None
        return ToolCall(SCRIPT_TOOL, f"text(await tools.write_stdin({{session_id: {int(running[-1])}}}));")


class Pi(Subject):
    def prepare(self, job: Job, folder: Path, url: str) -> list[str | Path]:
        (home := folder / "home/.pi/agent").mkdir(parents=True, exist_ok=True)
        models = [{"id": MODEL, "contextWindow": 272_000}]
        provider = {"baseUrl": url, "api": "openai-responses", "apiKey": "made-up", "models": models}
        (home / "settings.json").write_text(json.dumps({"enableAnalytics": False}))
        (home / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
        resume = ["--continue"] if job.resume else []
        return [*self.launcher, "-p", "--mode", "json", "--model", f"mock/{MODEL}", *resume, job.prompt]

    def run(self, command: str, *, patient: bool = False) -> ToolCall:
        return call("bash", command=command)


def floors() -> list[Subject]:
    program = (sys.executable, *_program("floor"))
    return [Subject(FLOOR, "floor", program), Subject(LEAN_FLOOR, "floor", program, ("--encode-once",))]


def ours() -> list[Subject]:
    return [
        Subject(OURS, "library", (sys.executable, *_program("with_harness"))),
        HarnessCommand(
            OUR_COMMAND, "command", (sys.executable, Path(sysconfig.get_path("scripts"), "harness"))
        ),
    ]


def peers(cache: Path) -> list[Subject]:
    libraries = [
        Subject(name, "library", (folder_of(name, cache) / "bin/python", *_program(f"with_{module}")))
        for name, module in LIBRARIES.items()
    ]
    # Codex's own binary, without the Node script that would start it.
    (codex,) = folder_of("Codex", cache).glob("node_modules/@openai/codex-*/vendor/*/bin/codex")
    pi = folder_of("Pi", cache)
    return [
        *libraries,
        Codex("Codex", "command", (codex,)),
        ScriptingCodex("Codex, writing scripts", "variant", (codex,)),
        Pi("Pi", "command", (pi / "node", pi / "node_modules/.bin/pi")),
    ]


def _program(name: str) -> tuple[str, str]:
    return "-m", f"benchmarks.overhead.programs.{name}"
