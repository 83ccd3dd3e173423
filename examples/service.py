"""A release service: a session builds a version, waits for approval, and deploys it.

Run it with `uvicorn service:app --workers 4 --timeout-graceful-shutdown 1`. Any worker can serve any
request. It keeps its data in the current folder. It has no authentication, and a scripted model stands in for
a real one.
"""

import asyncio
import json
import os
import shlex
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager, closing
from typing import TypeVar

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import harness
from harness import aio
from harness.protocols import ToolCall
from harness.testing import ScriptedModel, call

T = TypeVar("T")

STORE = os.environ.get("STORE", "sessions")
BUILD = os.environ.get("BUILD", "sleep 10")
ROLLOUT_SECONDS = float(os.environ.get("ROLLOUT_SECONDS", "10"))


def record_deploy(key: str, version: str) -> None:
    with closing(sqlite3.connect("deploys.db", timeout=60)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS deploys (key PRIMARY KEY, version)")
        database.execute("INSERT OR IGNORE INTO deploys VALUES (?, ?)", (key, version))


@harness.tool(needs_approval=True, idempotent=True)
async def deploy(version: str, context: harness.ToolContext) -> str:
    """Put a version that was built into production."""
    # After a crash this runs again with the same key, which the table takes only once.
    await asyncio.to_thread(record_deploy, context.key, version)
    context.progress(f"rolling out {version}")
    await asyncio.sleep(ROLLOUT_SECONDS)
    return f"{version} is live"


def script(request: harness.protocols.Request) -> ToolCall | str:
    """Takes the first message for a version's name. It answers from the request alone, as a model does."""
    version, *later = [item.text for item in request.items]
    called = [part.name for item in request.items for part in item.content if isinstance(part, ToolCall)]
    if not called:
        build = f"echo {shlex.quote(version)} >> builds.txt && {BUILD} && echo 'build passed'"
        return call("Bash", command=build)
    if "deploy" not in called and any("build passed" in text for text in later):
        return call("deploy", version=version)
    return f"Noted: {later[-1]}"


agent = harness.Agent(ScriptedModel(script), tools=[harness.tools.bash(), deploy])


async def field(request: Request, name: str, kind: type[T]) -> T:
    try:
        value = (await request.json())[name]
    except (ValueError, LookupError, TypeError):
        value = None
    if not isinstance(value, kind):
        raise harness.InputError(f"the body must be a JSON object whose {name} is a {kind.__name__}")
    return value


def acknowledge(new: bool) -> Response:
    return JSONResponse({"new": new}, headers={"X-Worker": str(os.getpid())})


async def put_message(request: Request) -> Response:
    session, message = request.path_params["session"], request.path_params["message"]
    text = await field(request, "text", str)
    new = await request.state.host.send(session, text, input_id=f"message/{message}")
    return acknowledge(new)


async def put_approval(request: Request) -> Response:
    session, call_id = request.path_params["session"], request.path_params["call"]
    approved = await field(request, "approved", bool)
    decide = request.state.host.approve if approved else request.state.host.deny
    return acknowledge(await decide(session, call_id, input_id=f"decision/{call_id}/{approved}"))


async def get_result(request: Request) -> Response:
    result = await request.state.host.wait(request.path_params["session"])
    approvals = [{"call": each.id, "arguments": each.arguments} for each in result.approvals]
    return JSONResponse({"status": result.status, "text": result.text, "approvals": approvals})


async def get_events(request: Request) -> Response:
    """Server-sent events. A browser's EventSource sends Last-Event-ID by itself when it reconnects."""
    after = request.headers.get("Last-Event-ID", "0")
    if not (after.isdecimal() and len(after) < 20):
        raise harness.InputError("Last-Event-ID must be the id of an event")
    events = request.state.host.events(request.path_params["session"], int(after))

    async def lines() -> AsyncGenerator[str]:
        try:
            async with aclosing(events):
                async for event in events:
                    position = f"id: {event.seq}\n" if event.seq else ""
                    yield f"{position}data: {json.dumps(event.to_json())}\n\n"
        except harness.HarnessError as error:  # The status line has left already.
            yield f"event: refused\ndata: {json.dumps({'error': str(error)})}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


STATUS: dict[type[Exception], int] = {
    harness.InputError: 400,
    harness.ConfigError: 400,
    harness.SessionNotFound: 404,
    harness.ModelError: 502,
}


async def refuse(request: Request, error: Exception) -> Response:
    """The rest, such as a store that fails or a host that is leaving, are for the client to retry."""
    return JSONResponse({"error": str(error)}, STATUS.get(type(error), 503))


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncGenerator[dict[str, aio.Host]]:
    async with aio.Host(STORE, lambda session_id: agent) as host:
        yield {"host": host}


app = Starlette(
    routes=[
        Route("/{session}/messages/{message}", put_message, methods=["PUT"]),
        Route("/{session}/approvals/{call}", put_approval, methods=["PUT"]),
        Route("/{session}/result", get_result),
        Route("/{session}/events", get_events),
    ],
    exception_handlers={harness.HarnessError: refuse},
    lifespan=lifespan,
)
