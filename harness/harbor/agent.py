# mypy: disable-error-code="import-not-found"
"""Installs the `harness` command in a task's container, and runs it there."""

import asyncio
import tempfile
import uuid
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import Cli, InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.trajectories import Trajectory

from harness.cli.runner import EXIT_CODES
from harness.harbor.servers import servers_file
from harness.harbor.wheel import rebuild_wheel
from harness.llm.providers import PROVIDERS

HOME = "/installed-agent"
INSTALL = f"""set -eu
export UV_TOOL_DIR={HOME}/tools UV_TOOL_BIN_DIR={HOME}/bin UV_PYTHON_INSTALL_DIR={HOME}/python
export PATH="{HOME}/uv:$PATH" UV_UNMANAGED_INSTALL={HOME}/uv
command -v uv || curl -LsSf https://astral.sh/uv/install.sh | sh
uv tool install --no-config --compile-bytecode --python '>=3.11' "$wheel"
"""
HARNESS = f'"$(PATH="{HOME}/bin:$PATH" command -v harness || echo harness)"'
"""The task's commands keep the image's own PATH."""
SETTINGS = "--sandbox off --set keep_background=true --set cache_ttl=5m"
"""Tasks write anywhere in their container, verifiers look for the agent's servers, and nobody pauses."""
SERVERS = f"{HOME}/mcp.json"
"""It may hold credentials, so it is neither among the logs nor in the variables that commands inherit."""
COPY_SKILLS = (
    "if [ -d {skills} ] && ! [ {skills} -ef ~/.agents/skills ]; then"
    " mkdir -p ~/.agents/skills && cp -Rf {skills}/. ~/.agents/skills; fi"
)
STOP = 'kill "$(cat {pid})" && for _ in $(seq 200); do [ -e {pid} ] || break; sleep 0.1; done'


class Options(InstalledAgentOptions):  # type: ignore[misc]
    """What `--ak NAME=VALUE` can set."""

    reasoning_effort: Annotated[str | None, Cli("--effort")] = None
    max_turns: Annotated[int | None, Cli("--max-turns")] = None
    max_cost: Annotated[float | None, Cli("--max-cost")] = None
    preset: Annotated[str | None, Cli("--preset")] = None


class Harness(BaseInstalledAgent):  # type: ignore[misc]
    """The `harness` command as a Harbor agent: `harbor run --agent harness.harbor:Harness`.

    Raises:
        ValueError: The model's name does not start with a known provider.
    """

    capabilities = AgentCapabilities(
        atif=True, reasoning_effort=True, skills=True, mcp_servers=True, mcp_http_headers=True
    )
    options_model = Options

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if (provider := PROVIDERS.get((self.model_name or "").partition("/")[0].lower())) is None:
            raise ValueError(f"--model must be provider/name, with a provider from {', '.join(PROVIDERS)}")
        self._provider = provider

    @staticmethod
    def name() -> str:
        return "harness"

    def get_version_command(self) -> str:
        return f"{HARNESS} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("bash", "curl"))
        with tempfile.TemporaryDirectory() as folder:
            wheel = await asyncio.to_thread(rebuild_wheel, Path(folder))
            await environment.upload_file(wheel, f"{HOME}/{wheel.name}")
        wanted = f"{HOME}/{wheel.name}" + "[mcp]" * bool(self.mcp_servers)
        await self.exec_as_root(environment, f"wheel={quote(wanted)}\n{INSTALL}")

    @with_prompt_template  # type: ignore[untyped-decorator]
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        logs, session = quote(str(self.environment_logs_dir)), uuid.uuid4().hex
        # Pass the task in a file, so that no shell parses it and the model's `pkill -f` cannot match it.
        await self._upload_config_text(
            environment,
            content=instruction,
            remote_path=str(self.environment_logs_dir / "instruction.md"),
            filename="instruction.md",
        )
        if self.skills_dir:
            await self.exec_as_agent(environment, COPY_SKILLS.format(skills=quote(self.skills_dir)))
        flags = self.build_cli_flags()
        if self.mcp_servers:
            await self._upload_servers(environment)
            flags += f" --mcp {SERVERS}"
        command = (
            f"""sh -c 'echo $$ >"$0"; exec "$@"' {logs}/pid {HARNESS} run --json"""
            f" -m {quote(self.model_name)} --session {session} --store {logs}/sessions {SETTINGS}"
            f" {flags} <{logs}/instruction.md >{logs}/events.jsonl 2>{logs}/stderr.txt; code=$?;"
            f" rm {logs}/pid; cat {logs}/stderr.txt >&2;"
            f" [ $code = {EXIT_CODES['limit_reached']} ] || exit $code"
        )
        try:
            await self.exec_as_agent(environment, command, env=self._variables())
        except asyncio.CancelledError:
            # At its time limit Harbor only stops waiting. The session would keep running during verification.
            await environment.exec(STOP.format(pid=f"{logs}/pid"))
            raise
        finally:
            export = f"{HARNESS} show {session} --atif --store {logs}/sessions >{logs}/trajectory.json"
            await environment.exec(f"{export} || rm {logs}/trajectory.json")
            if self.mcp_servers:
                await environment.exec(f"rm -f {SERVERS}", user="root")

    def populate_context_post_run(self, context: AgentContext) -> None:
        if (path := self.logs_dir / "trajectory.json").exists():
            totals = Trajectory.model_validate_json(path.read_bytes()).final_metrics
            context.n_input_tokens = totals.total_prompt_tokens
            context.n_cache_tokens = totals.total_cached_tokens
            context.n_output_tokens = totals.total_completion_tokens
            context.cost_usd = totals.total_cost_usd

    async def _upload_servers(self, environment: BaseEnvironment) -> None:
        names = await self.exec_as_agent(environment, "compgen -e")
        await self._upload_config_text(
            environment,
            content=servers_file(self.mcp_servers, self.mcp_header_env, names.stdout.split()),
            remote_path=SERVERS,
            filename="mcp.json",
        )

    def _variables(self) -> dict[str, str]:
        """Only the chosen provider's key enters the container."""
        provider = self._provider
        names = filter(None, (provider.key_variable, provider.token_variable, provider.url_variable))
        return {name: value for name in names if (value := self._get_env(name))}
