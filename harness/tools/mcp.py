"""MCP servers as sources of tools. The SDK is slow to import, so that waits until one is connected."""

import hashlib
import importlib
import importlib.util
import json
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import trio
from attrs import frozen

from harness.core.arguments import parse_arguments
from harness.errors import ConfigError, ToolError
from harness.operations.mcp_server import Server
from harness.protocols import Connectable, Executor, JsonObject, Tool, ToolSpec, Work
from harness.tools.simple import NeedsApproval, asks, defaults_in
from harness.util.exceptions import ungrouped

if TYPE_CHECKING:
    from harness.operations.mcp_connection import Connection

MAX_NAME = 64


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
        await trio.to_thread.run_sync(importlib.import_module, "harness.operations.mcp")
        from harness.operations.mcp_connection import Connection

        connections = [Connection(server) for server in sorted(self.servers, key=lambda each: each.name)]
        with ungrouped():
            async with trio.open_nursery() as nursery:
                for connection in connections:
                    nursery.start_soon(connection.own)
                yield [tool for connection in connections for tool in await self._tools(connection)]
                nursery.cancel_scope.cancel()

    async def _tools(self, connection: "Connection") -> list[Tool]:
        from harness.operations.mcp import McpExecutor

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


def tool_name(server: str, tool: str) -> str:
    """Legal for every provider, and a function of these two alone: no other tool can change it."""
    name = f"{server}__{tool}"
    if (
        re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)
        and len(name) <= MAX_NAME
        and name.find("__") == len(server)
    ):
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    legal = re.sub(r"[^\w-]|^(?![A-Za-z])", "_", f"{server[:20]}__{tool}", flags=re.ASCII)
    return f"{legal[: MAX_NAME - 9]}_{digest}"


def portable_schema(schema: JsonObject) -> JsonObject:
    """Providers want a plain object at the top. The server still checks each call against its own schema."""
    top: dict[str, Any] = dict(parse_arguments(json.dumps(schema)))
    whole = [top, _referred(top, top), *_branches(top, "allOf")]
    properties: dict[str, object] = {}
    for part in whole:
        properties |= {name: each for name, each in _properties(part).items() if name not in properties}
    choices: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for part in (*_branches(top, "anyOf"), *_branches(top, "oneOf")):
        for name, each in _properties(part).items():
            choices[name][json.dumps(each)] = each
    for name, distinct in choices.items():
        first, *others = distinct.values()
        properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
    required = [name for part in whole if isinstance(part.get("required"), list) for name in part["required"]]
    top["required"] = list(dict.fromkeys(map(str, required))) or None
    left_out = ("$schema", "$ref", "allOf", "anyOf", "oneOf", "not", "enum")
    kept = {key: value for key, value in top.items() if key not in left_out and value is not None}
    return {**kept, "type": "object", "properties": properties}


def _branches(top: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = top[key] if isinstance(top.get(key), list) else []
    return [_referred(each, top) or each for each in listed if isinstance(each, dict)]


def _referred(schema: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """What the schema's `$ref` names within `top`, or nothing."""
    target: Any = top
    for step in str(schema.get("$ref", "")).removeprefix("#/").split("/"):
        target = target.get(step) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else {}


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    return schema["properties"] if isinstance(schema.get("properties"), dict) else {}
