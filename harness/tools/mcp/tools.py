"""Connects to MCP servers and turns what they list into tools."""

import importlib
import importlib.util
import os
import warnings
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias

import trio
from attrs import evolve

from harness.errors import ConfigError, ToolError
from harness.protocols import Connectable, Executor, JsonObject, Tool, ToolSpec, Work
from harness.records.classes import frozen
from harness.tools.mcp.portable import portable_schema, tool_name
from harness.tools.mcp.server import Server, Unsupported
from harness.tools.simple import NeedsApproval, asks, defaults_in
from harness.util.exceptions import ungrouped

if TYPE_CHECKING:
    from harness.tools.mcp.connection import Connection

MAX_INSTRUCTIONS = 16_000
"""The most characters of a server's instructions that the model is given."""

LeaveOut: TypeAlias = Callable[[str, ConfigError], None]
"""Told of a server that cannot be used while others can. It raises the error unless the others may go on."""


def leave_out_unsupported(name: str, error: ConfigError) -> None:
    """Warn of a server that this client can never use, and raise any other error."""
    if not isinstance(error, Unsupported):
        raise error
    warnings.warn(f"going on without one MCP server: {error}", stacklevel=2)


def mcp(
    name: str,
    *,
    command: str | os.PathLike[str] | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    needs_approval: NeedsApproval = False,
) -> Connectable[Sequence[Tool]]:
    """Use the tools of one MCP server. Each is named `<name>__<tool>`.

    Give either `command` or `url`. A call that a crash interrupted is never sent again.

    Args:
        name: The server's name.
        command: A program that serves MCP on standard input and output.
        args: The program's arguments.
        env: The program's environment. Only HOME, LOGNAME, PATH, SHELL, TERM and USER are inherited.
        cwd: The program's working directory.
        url: The address of a streamable HTTP server.
        headers: HTTP headers to send with each request.
        needs_approval: Whether each call waits for approval. This may be a function of the call's arguments,
            given as a dict with the defaults filled in.

    Returns:
        A source of tools to put in `Agent(tools=...)`. Nothing starts until it is connected.

    Raises:
        ConfigError: If an argument is invalid, or the MCP SDK is not installed.
    """
    return McpTools([Server(name, command, args, env or {}, cwd, url, headers or {})], needs_approval)


@frozen
class McpTool:
    """One tool of a server. The server validates the arguments."""

    spec: ToolSpec
    executor: Executor
    needs_approval: NeedsApproval

    def translate(self, arguments: JsonObject) -> Work:
        asking = asks(self.needs_approval, arguments, defaults_in(self.spec.parameters))
        return Work(arguments, needs_approval=asking)


@frozen
class McpTools:
    """The tools of several MCP servers, available once connected."""

    servers: Sequence[Server]
    needs_approval: NeedsApproval
    leave_out: LeaveOut = leave_out_unsupported

    def __attrs_post_init__(self) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise ConfigError("MCP servers need the SDK: install trio-harness[mcp]")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        """Connect to every server and yield their tools. Exit or cancellation closes the connections.

        Raises:
            ServiceUnavailable: If a server is down.
            ConfigError: If a server does not exist, refuses the connection, or lists an unusable schema.
        """
        await trio.to_thread.run_sync(importlib.import_module, "harness.tools.mcp.executor")
        from harness.tools.mcp.connection import Connection

        connections = [Connection(server) for server in sorted(self.servers, key=lambda each: each.name)]
        with ungrouped():
            async with trio.open_nursery() as nursery:
                for connection in connections:
                    nursery.start_soon(connection.run)
                tools, unusable = [], {}
                for connection in connections:
                    try:
                        tools += await self._tools(connection)
                    except ConfigError as error:
                        unusable[connection.server.name] = error
                for name, problem in unusable.items():
                    if len(unusable) == len(connections):
                        raise problem
                    self.leave_out(name, problem)
                yield tools
                nursery.cancel_scope.cancel()

    async def _tools(self, connection: "Connection") -> list[Tool]:
        from harness.tools.mcp.executor import McpExecutor

        tools: dict[str, McpTool] = {}
        first = await connection.first()
        for listed in first.tools:
            name = tool_name(connection.server.name, listed.name)
            try:
                schema = portable_schema(listed.input_schema)
            except ToolError as error:
                raise ConfigError(f"the MCP tool {name} has a schema that cannot be sent. {error}") from error
            spec = ToolSpec(name, listed.description or listed.title or "", schema)
            tools[name] = McpTool(
                spec, McpExecutor(f"mcp:{name}", connection, listed.name), self.needs_approval
            )
        if tools and (instructions := first.instructions.strip()[:MAX_INSTRUCTIONS]):
            # Here they are sent once, are cached with the tools, and do not speak as the system prompt does.
            tool = tools[min(tools)]
            about = f"About all tools of the MCP server {connection.server.name!r}: {instructions}"
            spec = evolve(tool.spec, description=f"{tool.spec.description}\n\n{about}".lstrip())
            tools[spec.name] = evolve(tool, spec=spec)
        return [tools[name] for name in sorted(tools)]
