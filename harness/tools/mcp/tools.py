"""MCP servers as sources of tools. The SDK is slow to import, so that waits until one is connected."""

import importlib
import importlib.util
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from harness.errors import ConfigError, ToolError
from harness.protocols import Connectable, Executor, JsonObject, Tool, ToolSpec, Work
from harness.tools.mcp.portable import portable_schema, tool_name
from harness.tools.mcp.server import Server
from harness.tools.simple import NeedsApproval, asks, defaults_in
from harness.util.exceptions import ungrouped

if TYPE_CHECKING:
    from harness.tools.mcp.connection import Connection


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
    """The tools of one MCP server, named `name__tool`: a `command` on stdio, or a streamable HTTP `url`.

    A command gets HOME, LOGNAME, PATH, SHELL, TERM, USER and `env`, and nothing else of our environment.
    """
    return McpTools([Server(name, command, args, env or {}, cwd, url, headers or {})], needs_approval)


@frozen
class McpTool:
    spec: ToolSpec
    executor: Executor
    needs_approval: NeedsApproval

    def translate(self, arguments: JsonObject) -> Work:
        asking = asks(self.needs_approval, arguments, defaults_in(self.spec.parameters))
        return Work(arguments, needs_approval=asking)


@frozen
class McpTools:
    servers: Sequence[Server]
    needs_approval: NeedsApproval

    def __attrs_post_init__(self) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise ConfigError("MCP servers need the SDK: install trio-harness[mcp]")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        await trio.to_thread.run_sync(importlib.import_module, "harness.tools.mcp.executor")
        from harness.tools.mcp.connection import Connection

        connections = [Connection(server) for server in sorted(self.servers, key=lambda each: each.name)]
        with ungrouped():
            async with trio.open_nursery() as nursery:
                for connection in connections:
                    nursery.start_soon(connection.own)
                yield [tool for connection in connections for tool in await self._tools(connection)]
                nursery.cancel_scope.cancel()

    async def _tools(self, connection: "Connection") -> list[Tool]:
        from harness.tools.mcp.executor import McpExecutor

        tools: dict[str, Tool] = {}
        for listed in await connection.tools():
            name = tool_name(connection.server.name, listed.name)
            try:
                schema = portable_schema(listed.input_schema)
            except ToolError as error:
                raise ConfigError(f"the MCP tool {name} has a schema that cannot be sent. {error}") from error
            spec = ToolSpec(name, listed.description or listed.title or "", schema)
            tools[name] = McpTool(
                spec, McpExecutor(f"mcp:{name}", connection, listed.name), self.needs_approval
            )
        return [tools[name] for name in sorted(tools)]
