"""Opens an MCP client over stdio, HTTP or SSE, and explains why that failed."""

import os
import re
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import trio
from mcp import Client, StdioServerParameters
from mcp.client import MCPMessage, SendNext, Transport
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness.primitives import interpreter_env
from harness.records.classes import define
from harness.tools.mcp import reaper
from harness.tools.mcp.server import Server

CONNECT_SECONDS = 30
MAX_EVENT_BYTES = 64 * 2**20
_MAX_ERROR_LENGTH = 400
_LOOPBACK = r"localhost|::1?|(127|0)(\.\d+){3}"


@define
class Evidence:
    """What a transport saw, and the SDK's errors leave out."""

    stderr_tail: bytes = b""
    error_status: int | None = None
    """The latest HTTP status, if it was an error."""
    stream_closed: bool = False

    def stderr(self) -> str:
        return _printable(self.stderr_tail.decode(errors="replace"))

    def explain(self, error: BaseException) -> tuple[str, bool]:
        """Describe a failure to connect, and say whether it is permanent."""
        if status := self.error_status:
            return f"HTTP {status}", status < 500 and status not in (408, 429)
        causes = list(_causes(error))
        if untrusted := [each for each in causes if isinstance(each, ssl.SSLCertVerificationError)]:
            return one_line(untrusted[0]), True
        down = self.stream_closed or any(isinstance(each, httpx2.TransportError) for each in causes)
        return one_line(error), not down or self.stderr().startswith(reaper.CANNOT_START)


@asynccontextmanager
async def open_client(server: Server, evidence: Evidence) -> AsyncIterator[Client]:
    over = _over_stdio if not server.url else _over_sse if server.sse else _over_http
    mode = "legacy" if server.sse else "auto"  # SSE is older than the protocol's discovery request.
    async with (
        over(server, evidence) as transport,
        Client(
            transport, mode=mode, cache=None, validate_tool_results=False, middleware=[_mend_schemas]
        ) as client,
    ):
        yield client


async def _mend_schemas(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """The SDK refuses a whole listing if one schema does not say that it is an object."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        for tool in tools:
            if isinstance(tool, dict):
                schema = tool.get("inputSchema")
                tool["inputSchema"] = {**(schema if isinstance(schema, dict) else {}), "type": "object"}
                tool.pop("outputSchema", None)  # It is not used, so a faulty one must not matter.
    return result


@asynccontextmanager
async def _over_stdio(server: Server, evidence: Evidence) -> AsyncIterator[Transport]:
    async def read_stderr(stream: trio.lowlevel.FdStream) -> None:
        async for chunk in stream:
            evidence.stderr_tail = (evidence.stderr_tail + chunk)[-_MAX_ERROR_LENGTH:]

    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", reaper.__file__, os.fspath(server.command or ""), *server.args],
        env={**interpreter_env(), **server.env},
        cwd=os.fspath(server.cwd) if server.cwd else None,
    )
    reading, writing = os.pipe()
    with open(writing, "w") as errors:
        async with trio.lowlevel.FdStream(reading) as stream, trio.open_nursery() as nursery:
            nursery.start_soon(read_stderr, stream)
            yield _watch_for_eof(stdio_client(parameters, errors), evidence)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _watch_for_eof(transport: Transport, evidence: Evidence) -> AsyncIterator[Any]:
    """Notice a server's exit between calls. The SDK only fails a call, without saying if it was sent."""

    async def relay() -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
            evidence.stream_closed = True

    sender, receiver = anyio.create_memory_object_stream[Any]()
    with sender, receiver:
        async with transport as (incoming, outgoing), trio.open_nursery() as nursery:
            nursery.start_soon(relay)
            yield receiver, outgoing
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _over_http(server: Server, evidence: Evidence) -> AsyncIterator[Transport]:
    async def note_status(response: httpx2.Response) -> None:
        status = response.status_code
        evidence.error_status = status if response.is_error else None
        # Some servers, including the reference server, answer an unknown session with 400 instead of 404.
        if status == 400 and "mcp-session-id" in response.request.headers:
            response.status_code = 404
        if status in (429, 503):  # The request was turned away, as by a refused connection.
            raise httpx2.ConnectError(f"HTTP {status}")
        if status in (502, 504):  # The server behind a gateway may have acted on it.
            raise httpx2.ReadError(f"HTTP {status}")

    async with _http_client(server, note_status) as http:
        yield streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )


@asynccontextmanager
async def _over_sse(server: Server, evidence: Evidence) -> AsyncIterator[Transport]:
    streams: list[httpx2.Response] = []

    async def note_status(response: httpx2.Response) -> None:
        evidence.error_status = response.status_code if response.is_error else None
        if response.request.method == "GET":
            streams.append(response)
        elif response.is_error:  # The SDK stops sending, but would leave the calls waiting on the stream.
            await streams[-1].aclose()

    transport = sse_client(
        server.url or "",
        httpx_client_factory=lambda *_, **__: _http_client(server, note_status),
        max_sse_event_size=MAX_EVENT_BYTES,
    )
    yield _watch_for_eof(transport, evidence)


def _http_client(
    server: Server, on_response: Callable[[httpx2.Response], Awaitable[None]]
) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=dict(server.headers),
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),  # Each operation has its own deadline.
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [on_response]},
        verify=httpx2.create_ssl_context(),  # Made apart, so that `SSL_CERT_FILE` holds for loopback too.
        trust_env=not re.fullmatch(_LOOPBACK, httpx2.URL(server.url or "").host),
    )


def one_line(error: BaseException) -> str:
    """Describe an error in one short line of printable text."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return _printable(str(error)[:_MAX_ERROR_LENGTH]) or type(error).__name__


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def _printable(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
