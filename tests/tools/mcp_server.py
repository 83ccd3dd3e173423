"""A server written with the official SDK. With arguments, it serves HTTP or SSE on an inherited socket."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import PIL.Image
import uvicorn
from mcp import types
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from starlette.responses import Response

server = MCPServer("test", log_level="CRITICAL")
counts = {"started": 0, "ended": 0}
output = os.dup(1) if len(sys.argv) == 1 else None


def saying(words):
    return lambda: words


for name in ("x" * 80, "a_b", "a.b"):
    server.tool(name, description=name)(saying(name))


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def about(context: Context) -> str:
    headers = getattr(context.request_context.request, "headers", {})
    return json.dumps({"pid": os.getpid(), "env": dict(os.environ), "headers": dict(headers)})


@server.tool()
async def hang(context: Context) -> None:
    counts["started"] += 1
    try:
        await context.report_progress(1, 2, "halfway")
        await anyio.sleep_forever()
    finally:
        counts["ended"] += 1


@server.tool()
async def freeze(touch: str) -> None:
    Path(touch).touch()
    time.sleep(200)


@server.tool()
async def until(count: str, reaches: int) -> int:
    while counts[count] < reaches:
        await anyio.sleep(0.01)
    return counts[count]


@server.tool()
async def die(started: int = 1) -> None:
    await until("started", started)
    if output:
        subprocess.Popen(["sleep", "200"], stdout=output)  # It would keep the connection open.
    os._exit(1)


@server.tool()
def media(images: int):
    PIL.Image.new("RGB", (9000, 1)).save(wide := io.BytesIO(), "BMP")
    broken = [Image(data=b"junk", format="png"), Audio(data=b"junk", format="wav")]
    return [*broken, *[Image(data=wide.getvalue(), format="png")] * images]


@server.tool()
def structured() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"é": [1]})


def over_sse():
    app, statuses = server.sse_app(), []
    server.tool("refuse_next")(lambda: statuses.append(502))

    async def gateway(scope, receive, send):
        await (Response(status_code=statuses.pop()) if statuses else app)(scope, receive, send)

    return gateway


if len(sys.argv) == 1:
    print("A banner that is not JSON.", flush=True)
    print("A long log. " * 20_000, file=sys.stderr)
    server.run()
else:
    app = over_sse() if "sse" in sys.argv else server.streamable_http_app()
    config = uvicorn.Config(app, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
