"""The connection to one MCP server, which many sessions may share.

- Only the task in `Connection.run` opens and closes the connection. A caller's cancellation closes nothing.
- A connection failure never propagates from that task. The calls in progress fail, and the next call
  reconnects.
"""

import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
import trio
from attrs import define, field
from mcp import Client, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness.errors import ConfigError, ToolError
from harness.primitives import interpreter_env
from harness.tools.mcp.server import Server

START_SECONDS = 120
"""`npx` and `uvx` may have to download the server first."""
CONNECT_SECONDS = 30
MAX_TOOLS = 1000
MAX_EVENT_BYTES = 64 * 2**20
_MAX_ERROR_LENGTH = 400
_REAPER = str(Path(__file__).with_name("reaper.py"))

# Unless the program has set up logging, the SDK would print a traceback for each stray line from a server.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@define(eq=False)
class Attempt:
    """One attempt to connect, and the resulting connection."""

    requested: trio.Event = field(factory=trio.Event)
    settled: trio.Event = field(factory=trio.Event)
    lost: trio.Event = field(factory=trio.Event)
    client: Client | None = None
    tools: list[types.Tool] = field(factory=list)
    problem: str = "it was closed"
    stderr_tail: bytes = b""
    """The end of the server's standard error."""
    error_status: int | None = None
    """The latest HTTP status, if it was an error."""
    stdout_closed: bool = False
    """Whether the server's standard output has ended."""


class Connection:
    """Connects to one server, and reconnects on demand."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._first = self._attempt = Attempt()
        self._first.requested.set()

    async def run(self) -> None:
        """Make each connection that is requested, until cancelled."""
        try:
            while True:
                attempt = self._attempt
                await attempt.requested.wait()
                try:
                    await self._run_attempt(attempt)
                except Exception as error:
                    attempt.problem = (
                        f"HTTP {attempt.error_status}" if attempt.error_status else one_line(error)
                    )
                self.drop(attempt)
                attempt.settled.set()
        finally:
            self._attempt.client = None
            self._attempt.settled.set()

    async def tools(self) -> list[types.Tool]:
        """Return the tools from the first connection, so that they never change during a session.

        Raises:
            ConfigError: If the first connection failed.
        """
        attempt = self._first
        await attempt.settled.wait()
        if attempt.client is None:
            stderr = _printable(attempt.stderr_tail.decode(errors="replace"))
            problem = f"{attempt.problem}; it wrote: {stderr}" if stderr else attempt.problem
            raise ConfigError(f"cannot connect to the MCP server {self.server.name!r}: {problem}")
        return attempt.tools

    async def get_client(self) -> tuple[Attempt, Client]:
        """Return the current attempt and its client, or raise `ToolError`. Reconnects if needed."""
        if self._attempt.stdout_closed:
            self.drop(self._attempt)
        attempt = self._attempt
        attempt.requested.set()
        await attempt.settled.wait()
        if attempt.client is None:
            raise ToolError(
                f"Not run: cannot connect to the MCP server {self.server.name!r}: {attempt.problem}."
            )
        return attempt, attempt.client

    def drop(self, attempt: Attempt) -> None:
        """Close the attempt's connection, so that the next call makes a new one."""
        attempt.lost.set()
        if attempt is self._attempt:
            self._attempt = Attempt()

    async def _run_attempt(self, attempt: Attempt) -> None:
        connect = _over_http if self.server.url else _over_stdio
        with trio.move_on_after(START_SECONDS) as starting:
            async with connect(self.server, attempt) as client:
                attempt.tools = await _list_tools(client)
                starting.deadline = float("inf")
                attempt.client = client
                attempt.settled.set()
                await attempt.lost.wait()
        if starting.cancelled_caught:
            attempt.problem = f"it did not answer within {START_SECONDS} s"


@asynccontextmanager
async def _over_stdio(server: Server, attempt: Attempt) -> AsyncIterator[Client]:
    async def read_stderr(stream: trio.lowlevel.FdStream) -> None:
        async for chunk in stream:
            attempt.stderr_tail = (attempt.stderr_tail + chunk)[-_MAX_ERROR_LENGTH:]

    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", _REAPER, os.fspath(server.command or ""), *server.args],
        env={**interpreter_env(), **server.env},
        cwd=os.fspath(server.cwd) if server.cwd else None,
    )
    reading, writing = os.pipe()
    with open(writing, "w") as errors:
        async with trio.lowlevel.FdStream(reading) as stream, trio.open_nursery() as nursery:
            nursery.start_soon(read_stderr, stream)
            transport = _watch_for_eof(stdio_client(parameters, errors), attempt)
            async with Client(transport, cache=None, validate_tool_results=False) as client:
                yield client
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _watch_for_eof(transport: Transport, attempt: Attempt) -> AsyncIterator[Any]:
    """Notice a server's exit between calls. The SDK only fails a call, without saying if it was sent."""

    async def relay() -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
            attempt.stdout_closed = attempt.settled.is_set()

    sender, receiver = anyio.create_memory_object_stream[Any]()
    with sender, receiver:
        async with transport as (incoming, outgoing), trio.open_nursery() as nursery:
            nursery.start_soon(relay)
            yield receiver, outgoing
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _over_http(server: Server, attempt: Attempt) -> AsyncIterator[Client]:
    async def note_status(response: httpx2.Response) -> None:
        attempt.error_status = response.status_code if response.is_error else None
        # Some servers, including the reference server, answer an unknown session with 400 instead of 404.
        if response.status_code == 400 and "mcp-session-id" in response.request.headers:
            response.status_code = 404

    async with httpx2.AsyncClient(
        headers=dict(server.headers),
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),  # Each operation has its own deadline.
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [note_status]},
    ) as http:
        transport = streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        async with Client(transport, cache=None, validate_tool_results=False) as client:
            yield client


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    if client.server_capabilities.tools is None:
        return tools
    cursor = None
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"it lists more than {MAX_TOOLS} tools or pages")


def one_line(error: BaseException) -> str:
    """Describe an error in one short line of printable text."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return _printable(str(error)[:_MAX_ERROR_LENGTH]) or type(error).__name__


def _printable(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
