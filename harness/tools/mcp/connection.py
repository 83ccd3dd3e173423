"""One MCP server's connection, which many sessions may share.

- One task, `own`, opens and closes it. Callers only borrow the client, so their ending closes nothing.
- A failure of the connection never leaves that task: each call that was using it fails, and the next call
  connects again.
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
from harness.primitives.process.launcher import needed_by_python
from harness.tools.mcp.server import Server

START_SECONDS = 120
"""`npx` and `uvx` may have to download the server first."""
CONNECT_SECONDS = 30
MAX_TOOLS = 1000
MAX_EVENT_BYTES = 64 * 2**20
_LAST_WORDS = 400
_KEEPER = str(Path(__file__).with_name("reaper.py"))

# Unless the program has set up logging, the SDK would print a traceback for each stray line from a server.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@define(eq=False)
class Link:
    """One attempt to connect, and the connection that it made."""

    wanted: trio.Event = field(factory=trio.Event)
    settled: trio.Event = field(factory=trio.Event)
    lost: trio.Event = field(factory=trio.Event)
    client: Client | None = None
    tools: list[types.Tool] = field(factory=list)
    problem: str = "it was closed"
    last_words: bytes = b""
    """The end of its standard error."""
    refusal: int | None = None
    """The latest HTTP status, if it was an error."""
    hung_up: bool = False
    """Its standard output has ended."""


class Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._first = self._link = Link()
        self._first.wanted.set()

    async def own(self) -> None:
        try:
            while True:
                link = self._link
                await link.wanted.wait()
                try:
                    await self._hold(link)
                except Exception as error:
                    link.problem = f"HTTP {link.refusal}" if link.refusal else one_line(error)
                self.drop(link)
                link.settled.set()
        finally:
            self._link.client = None
            self._link.settled.set()

    async def tools(self) -> list[types.Tool]:
        """As first listed: a session's tools do not change under it. Raises `ConfigError`."""
        link = self._first
        await link.settled.wait()
        if link.client is None:
            words = _printable(link.last_words.decode(errors="replace"))
            problem = f"{link.problem}; it wrote: {words}" if words else link.problem
            raise ConfigError(f"cannot connect to the MCP server {self.server.name!r}: {problem}")
        return link.tools

    async def borrow(self) -> tuple[Link, Client]:
        if self._link.hung_up:
            self.drop(self._link)
        link = self._link
        link.wanted.set()
        await link.settled.wait()
        if link.client is None:
            raise ToolError(
                f"Not run: cannot connect to the MCP server {self.server.name!r}: {link.problem}."
            )
        return link, link.client

    def drop(self, link: Link) -> None:
        link.lost.set()
        if link is self._link:
            self._link = Link()

    async def _hold(self, link: Link) -> None:
        connect = _over_http if self.server.url else _over_stdio
        with trio.move_on_after(START_SECONDS) as starting:
            async with connect(self.server, link) as client:
                link.tools = await _list_tools(client)
                starting.deadline = float("inf")
                link.client = client
                link.settled.set()
                await link.lost.wait()
        if starting.cancelled_caught:
            link.problem = f"it did not answer within {START_SECONDS} s"


@asynccontextmanager
async def _over_stdio(server: Server, link: Link) -> AsyncIterator[Client]:
    async def keep_last_words(stream: trio.lowlevel.FdStream) -> None:
        async for chunk in stream:
            link.last_words = (link.last_words + chunk)[-_LAST_WORDS:]

    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", _KEEPER, os.fspath(server.command or ""), *server.args],
        env={**needed_by_python(), **server.env},
        cwd=os.fspath(server.cwd) if server.cwd else None,
    )
    reading, writing = os.pipe()
    with open(writing, "w") as errors:
        async with trio.lowlevel.FdStream(reading) as stream, trio.open_nursery() as nursery:
            nursery.start_soon(keep_last_words, stream)
            transport = _watched(stdio_client(parameters, errors), link)
            async with Client(transport, cache=None, validate_tool_results=False) as client:
                yield client
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _watched(transport: Transport, link: Link) -> AsyncIterator[Any]:
    """The SDK tells only a call that its server is gone, and not whether that call was sent."""

    async def relay() -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
            link.hung_up = link.settled.is_set()

    sender, receiver = anyio.create_memory_object_stream[Any]()
    with sender, receiver:
        async with transport as (incoming, outgoing), trio.open_nursery() as nursery:
            nursery.start_soon(relay)
            yield receiver, outgoing
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _over_http(server: Server, link: Link) -> AsyncIterator[Client]:
    async def note_status(response: httpx2.Response) -> None:
        link.refusal = response.status_code if response.is_error else None
        # Some servers, the reference one too, refuse a session that they have lost with 400 and not 404.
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
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return _printable(str(error)[:_LAST_WORDS]) or type(error).__name__


def _printable(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
