"""Against a real server, written with the official SDK. It is slow to start, so a test checks much."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import trio
import trio.testing

from harness.errors import ConfigError
from harness.protocols import Image
from harness.testing.operations_rig import until
from harness.tools import mcp, mcp_servers
from harness.tools.mcp import connection, executor
from tests.tools.puppet import Rig, batch, call, text

SERVER = str(Path(__file__).with_name("mcp_server.py"))


@pytest.fixture(autouse=True)
def no_retries_on_connecting(monkeypatch):
    monkeypatch.setattr("harness.util.connections.CONNECT_TIMEOUT", 0)


def over_stdio(**options):
    return mcp("s", command=sys.executable, args=[SERVER], **options)


@contextmanager
def serving(transport):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        handle, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen([sys.executable, SERVER, str(handle), transport], pass_fds=[handle])
    try:
        yield f"http://127.0.0.1:{port}/{transport}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def url():
    with serving("mcp") as url:
        yield url


async def about(rig):
    return json.loads((await rig.one("s__about"))[1])


async def kill(pid):
    os.kill(pid, signal.SIGKILL)
    state = ["ps", "-o", "stat=", "-p", str(pid)]
    while (await trio.run_process(state, capture_stdout=True, check=False)).stdout.strip()[:1] not in b"Z":
        await trio.sleep(0.01)
    await trio.testing.wait_all_tasks_blocked(0.05)


async def check_results(rig):
    good, bad, structured, media = await rig.run(
        call("s__add", a=2, b=3), call("s__add", a="x"), call("s__structured"), call("s__media", images=21)
    )
    assert (good.status, text(good)) == ("completed", "5")
    assert bad.status == "failed" and "valid integer" in text(bad)
    assert text(structured) == '{"é":[1]}'
    images = [(part.media_type, part.width) for part in media.content if isinstance(part, Image)]
    assert images == [("image/png", 2000)] * 19
    assert text(media).splitlines() == [
        "[image/png left out: it is not a PNG, JPEG, WebP, GIF, BMP or TIFF image, or is damaged]",
        "[audio/wav left out: only text and images can be shown]",
        *["[image/png left out: a result shows at most 20 images]"] * 2,
    ]


async def check_names(rig):
    specs = rig.model.requests[-1].tools
    assert [spec.name for spec in specs] == sorted(spec.name for spec in specs)
    odd = {spec.description: spec.name for spec in specs if spec.description in ("x" * 80, "a.b", "a_b")}
    assert odd == {"a_b": "s__a_b", "a.b": "s__a_b_a174b912", "x" * 80: f"s__{'x' * 52}_a3d9b7fc"}
    assert [text(result) for result in await rig.run(*map(call, odd.values()))] == list(odd)


async def check_sharing_and_cancel(rig):
    """The first session ends in mid-call: the server is told, and the second goes on."""
    pid = (await about(rig))["pid"]
    async with rig.agent.open("first") as first:
        await first.send(batch(call("s__hang")))
        await rig.one("s__until", count="started", reaches=1)
        async with rig.agent.open("second") as second:
            await second.send(batch(call("s__until", count="ended", reaches=1)))
            await first.stop()
    [stopped], [waited] = await rig.results("first"), await rig.results("second")
    assert stopped.status == "canceled" and "halfway" in text(stopped)
    assert (text(waited), (await about(rig))["pid"]) == ("1", pid)


async def check_a_call_is_not_sent_again(rig):
    async with rig.agent.open("left") as session:
        await session.send(batch(call("s__hang")))
        await rig.one("s__until", count="started", reaches=2)
        await session.detach(0)
    await rig.agent.run(session="left")
    assert "outcome unknown" in text((await rig.results("left"))[0]).lower()
    assert await rig.one("s__until", count="started", reaches=2) == ("completed", "2")


async def check_death(rig):
    """The server dies only once it has both calls. One that it never got would be sent again."""
    _, started = await rig.one("s__until", count="started", reaches=0)
    results = await rig.run(call("s__hang"), call("s__die", started=int(started) + 1))
    assert all(each.status == "failed" and "outcome unknown" in text(each) for each in results)


async def test_stdio(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "provider-key")
    rig = Rig([over_stdio(env={"TOKEN": "server-key", "REGION": "north"})])
    with trio.fail_after(120):
        async with rig.agent:
            await check_results(rig)
            await check_names(rig)
            await check_sharing_and_cancel(rig)
            await check_a_call_is_not_sent_again(rig)
            before = await about(rig)
            await check_death(rig)
            await kill((await about(rig))["pid"])
            after = await about(rig)  # A death between calls costs no call.
    assert before["env"]["REGION"] == "north" and "OPENAI_API_KEY" not in before["env"]
    assert before["env"]["TOKEN"] == "[masked]"  # The server has it, and the model does not.
    assert after["pid"] != before["pid"]
    with pytest.raises(ProcessLookupError):
        os.kill(after["pid"], 0)
    assert "server-key" not in repr(await rig.records("first", "setup"))
    assert capfd.readouterr() == ("", "")


async def test_a_frozen_server_is_replaced_and_a_responsive_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PING_SECONDS", 1)
    monkeypatch.setattr(executor, "HUNG_SECONDS", 1)
    rig = Rig([over_stdio()])
    async with rig.agent, rig.agent.open("slow") as slow:
        pid = (await about(rig))["pid"]
        await slow.send(batch(call("s__hang"), call("s__hang")))
        await trio.sleep(2)
        assert (await about(rig))["pid"] == pid
        assert {each.status for each in await rig.results("slow")} == {"accepted"}
        await slow.stop()
        async with rig.agent.open("frozen") as frozen:
            await frozen.send(batch(call("s__freeze", touch=f"{tmp_path}/frozen")))
            await until((tmp_path / "frozen").exists)
            assert (await about(rig))["pid"] != pid
            await frozen.stop()


async def test_streamable_http(url):
    rig = Rig([mcp("s", url=url, headers={"Authorization": "Bearer server-key"})], retry_timeout=0)
    with trio.fail_after(120):
        with pytest.raises(ConfigError, match=r"^cannot connect to the MCP server 's': HTTP 404$"):
            await Rig([mcp("s", url=url + "/wrong?key=secret")]).agent.run("Hello.")
        guarded = Rig([mcp("s", url=url, needs_approval=True)])
        assert (await guarded.agent.run(batch(call("s__die")))).status == "needs_approval"
        async with rig.agent:
            await check_results(rig)
            await check_names(rig)
            await check_sharing_and_cancel(rig)
            await check_a_call_is_not_sent_again(rig)
            assert (await about(rig))["headers"]["authorization"] == "Bearer server-key"
            await check_death(rig)
            assert (await rig.one("s__add", a=1, b=1))[0] == "failed"


async def test_sse(tmp_path):
    with serving("sse") as url, trio.fail_after(120):
        with pytest.raises(ConfigError, match='it seems to need "type": "sse"'):
            await Rig([mcp("s", url=url)]).agent.run("Hello.")
        entry = {"type": "sse", "url": url, "headers": {"X-Team": "red"}}
        (tmp_path / "mcp.json").write_text(json.dumps({"s": entry}))
        rig = Rig([mcp_servers(tmp_path / "mcp.json")], retry_timeout=0)
        async with rig.agent:
            assert (await about(rig))["headers"]["x-team"] == "red"
            await rig.one("s__refuse_next")  # With an HTTP status, and nothing on the stream.
            status, said = await rig.one("s__add", a=1, b=1)
            assert status == "failed" and "outcome unknown" in said
            assert await rig.one("s__add", a=1, b=1) == ("completed", "2")
            await check_sharing_and_cancel(rig)
            await check_death(rig)


@pytest.mark.parametrize(
    ("command", "args", "why"),
    [
        ("/no/such/server", [], "No such file or directory"),
        ("sh", ["-c", r"printf 'set \033[1mTOKEN\n' >&2"], r"it wrote: set \[1mTOKEN$"),
    ],
)
async def test_a_server_that_cannot_start_is_one_plain_error(command, args, why):
    with pytest.raises(ConfigError, match=f"^cannot connect to the MCP server 's': .*{why}"):
        await Rig([mcp("s", command=command, args=args)]).agent.run("Hello.")


async def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.1)
    with pytest.raises(ConfigError, match="it did not answer within"):
        await Rig([mcp("s", command="sh", args=["-c", "cat >/dev/null"])]).agent.run("Hello.")


async def test_a_module_in_the_workspace_cannot_stand_in_for_a_server(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a_server.py").write_text(f"open('{tmp_path}/ran', 'w')")
    monkeypatch.chdir(tmp_path / "work")
    entry = {"command": sys.executable, "args": ["-m", "a_server"]}
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    with pytest.raises(ConfigError, match="No module named a_server"):
        await Rig([mcp_servers("../servers.json")]).agent.run("Hello.")
    assert not (tmp_path / "ran").exists()
