"""Runs one call of an MCP tool. A call is sent again only if it is certain not to have run."""

from functools import partial

import httpx2
import trio
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from harness.errors import ConfigError, ServiceUnavailable, ToolError
from harness.primitives import unknown_outcome
from harness.protocols import Job, Outcome, Recovery
from harness.records.classes import frozen
from harness.tools.mcp.connection import Attempt, Connection
from harness.tools.mcp.results import content_of
from harness.tools.mcp.transports import one_line
from harness.util.exceptions import ungrouped
from harness.util.retries import retrying
from harness.util.variables import mask_outcome, mask_variables

HUNG_SECONDS = 120
"""How long a call that was sent behind another waits for a server that answers no ping."""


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
            result = await retrying(
                partial(self._call, job),
                job.session.settings.retry_timeout,
                when=lambda error: isinstance(error, ServiceUnavailable),
                tell=job.progress,
            )
        except ConfigError as error:
            raise ToolError(f"Not run: {error}.") from error
        except trio.TooSlowError:
            return unknown_outcome(f"the MCP server {name!r} stopped answering")
        except ConnectionClosedError:
            return unknown_outcome(f"the connection to the MCP server {name!r} was lost")
        except MCPError as error:
            raise ToolError(f"The MCP server {name!r} answered: {self._masked(str(error))}") from error
        except ValueError as error:
            return unknown_outcome(f"the answer of the MCP server {name!r} is malformed ({one_line(error)})")
        outcome = Outcome("failed" if result.is_error else "completed", await content_of(result))
        return mask_outcome(outcome, self.connection.server.env)

    async def _call(self, job: Job) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            job.progress(self._masked(message or "") or f"{progress:g}" + (f" of {total:g}" if total else ""))

        server = self.connection.server
        async with self.connection.for_call() as (attempt, client):
            try:
                with ungrouped():
                    async with trio.open_nursery() as nursery:
                        # A server that does one thing at a time is silent during a healthy call, so the
                        # first call is left to its own timeout.
                        if attempt.calls > 1:
                            nursery.start_soon(self._watch, attempt)
                        result = await client.call_tool(self.tool, dict(job.state), progress_callback=report)
                        nursery.cancel_scope.cancel()
            except SessionNotFoundError as error:  # It rejected the call without running it.
                self.connection.retire(attempt)
                raise ServiceUnavailable(f"the MCP server {server.name!r} has restarted") from error
            except ConnectionClosedError as error:
                if isinstance(cause := error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                    problem = f"cannot reach the MCP server {server.name!r}: {one_line(cause)}"
                    raise ServiceUnavailable(problem) from error
                # Over streamable HTTP each call has its own connection, and the others may work.
                if server.sse or not server.url:
                    self.connection.retire(attempt)
                raise
        return result

    def _masked(self, text: str) -> str:
        return mask_variables(text, self.connection.server.env)

    async def _watch(self, attempt: Attempt) -> None:
        while True:
            await trio.sleep(HUNG_SECONDS / 10)
            if not await attempt.answers_within(HUNG_SECONDS):
                self.connection.retire(attempt)
                raise trio.TooSlowError
