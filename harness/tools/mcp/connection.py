"""The connection to one MCP server, which many sessions may share.

- Only `Connection.run` opens and closes connections. A caller's cancellation closes nothing.
- A connection failure never propagates from that task. The calls in progress fail, and the next call
  reconnects.
- A server that has stopped answering is retired: new calls get a new connection, and the old one closes when
  its last call ends. It may only be busy with that call, whose work is then not lost.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from attrs import field
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from harness.errors import ConfigError, ServiceUnavailable
from harness.records.classes import define
from harness.tools.mcp.server import Server, Unsupported
from harness.tools.mcp.transports import Evidence, open_client

START_SECONDS = 120
"""`npx` and `uvx` may have to download the server first."""
PING_SECONDS = 20
"""How long a server that may be hung has to answer, before a new call goes to another."""
MAX_TOOLS = 1000

# Unless the program has set up logging, the SDK would print a traceback for each stray line from a server.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@define(eq=False)
class Attempt:
    """One attempt to connect, and the resulting connection."""

    requested: trio.Event = field(factory=trio.Event)
    settled: trio.Event = field(factory=trio.Event)
    retired: trio.Event = field(factory=trio.Event)
    unused: trio.Event = field(factory=trio.Event)
    """Set once it is retired and its last call has ended."""
    client: Client | None = None
    tools: list[types.Tool] = field(factory=list)
    instructions: str = ""
    problem: str = "it was closed"
    permanent: bool = False
    """Whether `problem` will last until someone changes something."""
    evidence: Evidence = field(factory=Evidence)
    calls: int = 0
    abandoned: bool = False
    """Whether a call was given up, and may still occupy the server."""

    async def answers_within(self, seconds: float) -> bool:
        """Ping the server. An error is an answer too, and newer protocol versions have no other."""
        with trio.move_on_after(seconds) as waiting, suppress(MCPError, ValueError):
            if self.client:
                await self.client.session.send_ping()
        return not waiting.cancelled_caught


class Connection:
    """Connects to one server, and reconnects on demand."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._first = self._attempt = Attempt()
        self._first.requested.set()

    async def run(self) -> None:
        """Make each connection that is requested, until cancelled."""
        async with trio.open_nursery() as nursery:
            while True:
                attempt = self._attempt
                await attempt.requested.wait()
                nursery.start_soon(self._run_attempt, attempt)
                await attempt.retired.wait()

    async def first(self) -> Attempt:
        """Return the first connection. Its tools are used throughout, so they never change in a session.

        Raises:
            ConfigError: If it failed. It is a `ServiceUnavailable` if the cause may pass.
        """
        await self._first.settled.wait()
        if self._first.client is None:
            stderr = self._first.evidence.stderr()
            raise self._error(self._first, f"; it wrote: {stderr}" if stderr else "")
        return self._first

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[tuple[Attempt, Client]]:
        """Yield a connection to a server that answers. Reconnects if needed, and raises as `first` does."""
        while True:
            attempt = self._attempt
            attempt.requested.set()
            await attempt.settled.wait()
            if attempt.client is None:
                raise self._error(attempt)
            if (attempt.calls or attempt.abandoned) and not await attempt.answers_within(PING_SECONDS):
                self.retire(attempt)
            elif attempt.evidence.stream_closed:
                self.retire(attempt)
                raise ServiceUnavailable(f"the MCP server {self.server.name!r} has exited")
            elif not attempt.retired.is_set():
                break
        attempt.calls += 1
        try:
            yield attempt, attempt.client
        except trio.Cancelled:
            attempt.abandoned = True
            raise
        finally:
            attempt.calls -= 1
            if attempt.retired.is_set():
                self.retire(attempt)

    def retire(self, attempt: Attempt) -> None:
        """Give new calls a new connection, and close this one once no call uses it."""
        attempt.retired.set()
        if not attempt.calls:
            attempt.unused.set()
        if attempt is self._attempt:
            self._attempt = Attempt()

    def _error(self, attempt: Attempt, detail: str = "") -> ConfigError:
        server, kind = self.server, ConfigError if attempt.permanent else ServiceUnavailable
        if attempt.problem == "HTTP 401" and not server.headers:
            kind, detail = Unsupported, "; it needs a token in a header, as OAuth sign-in is not supported"
        elif attempt.problem in ("HTTP 404", "HTTP 405") and not server.sse and "/sse" in (server.url or ""):
            kind, detail = Unsupported, '; it seems to need "type": "sse" in a file of servers'
        return kind(f"cannot connect to the MCP server {self.server.name!r}: {attempt.problem}{detail}")

    async def _run_attempt(self, attempt: Attempt) -> None:
        try:
            with trio.move_on_after(START_SECONDS) as starting:
                async with open_client(self.server, attempt.evidence) as client:
                    attempt.tools = await _list_tools(client)
                    starting.deadline = float("inf")
                    attempt.client, attempt.instructions = client, client.instructions or ""
                    attempt.settled.set()
                    await attempt.unused.wait()
            if starting.cancelled_caught:
                attempt.problem = f"it did not answer within {START_SECONDS} s"
        except Exception as error:
            attempt.problem, attempt.permanent = attempt.evidence.explain(error)
        except BaseException:
            attempt.client, attempt.permanent = None, True
            raise
        finally:
            attempt.settled.set()
        self.retire(attempt)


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
