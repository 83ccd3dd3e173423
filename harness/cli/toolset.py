"""The command's tools: the built-in ones and those of MCP servers, with approvals."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from attrs import evolve

from harness.cli.terminal import complain
from harness.config import Confinable
from harness.core.state import State
from harness.errors import ConfigError, ServiceUnavailable
from harness.protocols import Executor, JsonObject, Tool, ToolSpec, Work
from harness.records.classes import frozen
from harness.records.sandbox import Sandbox
from harness.tools.mcp.config_file import read_servers
from harness.tools.mcp.portable import tool_name
from harness.tools.mcp.tools import McpTools
from harness.tools.registry import BUILT_IN, built_in_tools
from harness.tools.skills import skill_tool


def built_ins(workspace: Path, names: list[str] | None, state: State, *, moved: bool) -> list[Tool]:
    """Make the tools in `names`, or else those that the session had, or else all."""
    logged = {spec.name: spec for spec in state.setup.tools if spec.name in BUILT_IN}
    if names is not None or not state.seq:
        tools = built_in_tools(workspace, complain, BUILT_IN if names is None else names)
    else:
        tools = [(built_in_tools(workspace, complain, [name]) or [skill_tool({})])[0] for name in logged]
    if "SkillUse" not in logged or moved:
        return tools
    # The list of skills is part of the prefix, so it stays as it was logged.
    return [_Overridden(tool, logged["SkillUse"]) if tool.spec.name == "SkillUse" else tool for tool in tools]


@frozen
class _Overridden:
    tool: Tool
    spec: ToolSpec
    needs_approval: bool = False

    @property
    def executor(self) -> Executor:
        return self.tool.executor

    def translate(self, arguments: JsonObject) -> Work:
        return evolve(self.tool.translate(arguments), needs_approval=self.needs_approval)


class _AskedCommand(_Overridden):
    def confined(self, sandbox: Sandbox, *, enforced: bool) -> Tool:
        assert isinstance(self.tool, Confinable)
        return _asked(self.tool.confined(sandbox, enforced=enforced))


def _asked(tool: Tool) -> Tool:
    return (_AskedCommand if isinstance(tool, Confinable) else _Overridden)(tool, tool.spec, True)


@frozen
class CommandTools:
    """A source of all the command's tools. An MCP server that cannot be used is named and left out."""

    built_in: Sequence[Tool]
    mcp: str | None
    ask: Sequence[str]
    workspace: Path
    logged: Sequence[ToolSpec]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        async with AsyncExitStack() as stack:
            tools, absent = list(self.built_in), []

            def leave_out(name: str, error: ConfigError) -> None:
                prefix = tool_name(name, "x").rpartition("__")[0] + "__"
                # A passing outage must not change a session's tools, or fail the calls that it has queued.
                if isinstance(error, ServiceUnavailable) and any(
                    t.name.startswith(prefix) for t in self.logged
                ):
                    raise error
                absent.append(prefix.lower())
                complain(f"going on without one MCP server: {error}")

            if self.mcp:
                servers = McpTools(read_servers(self.mcp, leave_out, self.workspace), False, leave_out)
                tools += await stack.enter_async_context(servers.connect())
            asked = {name.lower() for name in self.ask if not name.lower().startswith(tuple(absent))}
            if unknown := asked - {"all", *map(str.lower, BUILT_IN), *(t.spec.name.lower() for t in tools)}:
                known = ", ".join(tool.spec.name for tool in tools) or "none"
                raise ConfigError(f"--ask names {min(unknown)!r}, but the tools are: {known}")
            yield [_asked(t) if asked & {"all", t.spec.name.lower()} else t for t in tools]
