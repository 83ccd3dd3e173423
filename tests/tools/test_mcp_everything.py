"""Against npm's @modelcontextprotocol/server-everything, which speaks a revision with sessions."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import trio

from harness.protocols import Image
from harness.tools import mcp, mcp_servers
from tests.tools.puppet import Rig, call, text

# Left alone, it would listen on every interface.
ON_OUR_SOCKET = """
const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ready) { return listen.call(this, {fd: Number(port)}, ready) };
"""


@pytest.fixture
def executable():
    if path := os.environ.get("HARNESS_TEST_MCP_SERVER"):
        return os.path.abspath(path)
    give_up = pytest.fail if os.environ.get("HARNESS_TEST_SERVERS") == "1" else pytest.skip
    return give_up("HARNESS_TEST_MCP_SERVER must name the executable mcp-server-everything")


@contextmanager
def serving(executable, listener, folder):
    (folder / "listen.cjs").write_text(ON_OUR_SOCKET)
    handle = listener.fileno()
    env = {"PATH": os.environ["PATH"], "PORT": str(handle), "NODE_OPTIONS": "--require ./listen.cjs"}
    with subprocess.Popen([executable, "streamableHttp"], env=env, cwd=folder, pass_fds=[handle]) as process:
        try:
            yield
        finally:
            process.kill()


async def check(rig):
    echo, image, links, resource, blob, slow = await rig.run(
        call("e__echo", message="é\u2028😀"),
        call("e__get-tiny-image"),
        call("e__get-resource-links", count=1),
        call("e__get-resource-reference", resourceType="Text", resourceId=1),
        call("e__get-resource-reference", resourceType="Blob", resourceId=2),
        call("e__trigger-long-running-operation", duration=0.1, steps=2),
    )
    assert text(echo) == "Echo: é\u2028😀"
    assert [part.media_type for part in image.content if isinstance(part, Image)] == ["image/png"]
    assert "demo://resource/" in text(links)
    assert "Resource 1: This is" in text(resource) and "Resource 2: This is" in text(blob)
    assert slow.status == "completed"
    assert (await rig.one("e__get-sum", a="x"))[0] == "failed"


async def test_servers_from_a_file_give_the_same_tools_whichever_starts_first(executable, tmp_path):
    quick, slow = (
        {"command": executable},
        {"command": "sh", "args": ["-c", 'sleep 0.5; exec "$0"', executable]},
    )
    specs = []
    for entries in ({"e": quick, "f": slow}, {"f": quick, "e": slow}):
        (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": entries}))
        rig = Rig([mcp_servers(tmp_path / "servers.json")])
        async with rig.agent:
            await check(rig)
        specs.append(rig.model.requests[0].tools)
    assert specs[0] == specs[1] and {"e__echo", "f__echo"} <= {spec.name for spec in specs[0]}


async def test_http_and_a_restart_between_calls(executable, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, trio.fail_after(120), ExitStack() as running:
        running.enter_context(serving(executable, listener, tmp_path))
        rig = Rig([mcp("e", url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")])
        async with rig.agent:
            await check(rig)
            running.close()
            running.enter_context(serving(executable, listener, tmp_path))
            assert await rig.one("e__echo", message="again") == ("completed", "Echo: again")
