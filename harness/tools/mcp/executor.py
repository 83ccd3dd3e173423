"""Runs one call of an MCP tool, and converts its result."""

import base64
import json
from typing import assert_never

from attrs import frozen
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from harness.errors import ToolError
from harness.primitives import compute, fit_image, unknown_outcome
from harness.protocols import Job, Outcome, Part, Recovery, Text
from harness.tools.mcp.connection import Connection, one_line

MAX_IMAGES = 20
"""The most images shown from one result."""


@frozen
class McpExecutor:
    """Calls one tool of a server."""

    type: str
    """Each tool has its own operation type, so the state can be just the call's arguments."""
    connection: Connection
    tool: str

    version = 1
    recovery: Recovery = "report"

    async def run(self, job: Job) -> Outcome:
        name = self.connection.server.name
        try:
            try:
                result = await self._call(job)
            except SessionNotFoundError:  # The server restarted, and rejected the call without running it.
                result = await self._call(job)
        except ConnectionClosedError:
            return unknown_outcome(f"the connection to the MCP server {name!r} was lost")
        except MCPError as error:
            raise ToolError(f"The MCP server {name!r} answered: {error}") from error
        except ValueError as error:
            return unknown_outcome(f"the answer of the MCP server {name!r} is malformed ({one_line(error)})")
        return Outcome("failed" if result.is_error else "completed", await _content(result))

    async def _call(self, job: Job) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            job.progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        attempt, client = await self.connection.get_client()
        try:
            return await client.call_tool(self.tool, dict(job.state), progress_callback=report)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            # Over HTTP each call has its own connection, and the others may still work.
            if isinstance(error, SessionNotFoundError) or not self.connection.server.url:
                self.connection.drop(attempt)
            raise


async def _content(result: types.CallToolResult) -> tuple[Part, ...]:
    parts: list[Part] = []
    images = 0
    for block in result.content:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text):
                parts.append(Text(text))
            case types.TextResourceContents(uri=uri, text=text):
                parts.append(Text(f"[{uri}]\n{text}"))
            case types.ResourceLink(uri=uri, name=name):
                parts.append(Text(f"[{name}: {uri}]"))
            case (
                types.ImageContent(data=data, mime_type=kind)
                | types.AudioContent(data=data, mime_type=kind)
                | types.BlobResourceContents(blob=data, mime_type=kind)
            ):
                images += (kind or "").startswith("image/")
                parts.append(await compute(_binary, data, kind or "data", images <= MAX_IMAGES))
            case other:
                assert_never(other)
    # Servers should repeat structured content as text, and the model does not need both.
    if result.structured_content is not None and not any(each.type == "text" for each in result.content):
        parts.append(Text(json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":"))))
    return tuple(parts)


def _binary(encoded: str, kind: str, has_room: bool) -> Part:
    try:
        if kind.startswith("text/"):
            return Text(base64.b64decode(encoded).decode(errors="replace"))
        if not kind.startswith("image/"):
            raise ValueError("only text and images can be shown")
        if not has_room:
            raise ValueError(f"a result shows at most {MAX_IMAGES} images")
        return fit_image(base64.b64decode(encoded))
    except ValueError as error:
        return Text(f"[{kind:.100} left out: {error}]")
