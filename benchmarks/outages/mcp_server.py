"""An MCP server, written with the official SDK, that notes each call in a file."""

import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("marks", log_level="CRITICAL")


@server.tool()
async def mark(number: int) -> str:
    with open("mcp-ran", "a") as file:
        print(number, file=file)
    await anyio.sleep(0.2)
    return f"marked-{number}."


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print("ready", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
