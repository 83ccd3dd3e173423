"""Servers that are down, hung or careless."""

import base64
import io
import json
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import PIL.Image
import pytest
import trio
import trustme

from harness import ConfigError, ServiceUnavailable
from harness.protocols import Image
from harness.testing.operations_rig import until
from harness.tools import mcp
from harness.tools.mcp import connection, executor
from tests.operations.shells import lives
from tests.tools import plain_mcp_server
from tests.tools.puppet import Rig, batch, call, text
from tests.tools.test_mcp import kill


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("harness.util.connections.CONNECT_TIMEOUT", 0)
    monkeypatch.setattr(connection, "PING_SECONDS", 0.3)


def plain(*args, **settings):
    command = mcp("s", command=sys.executable, args=["-S", plain_mcp_server.__file__, *map(str, args)])
    return Rig([command], **settings)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 200 if "id" in request else 202
        body = plain_mcp_server.reply(request).encode() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def over_http(*statuses, port=0, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.statuses = list(statuses)
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


async def is_outage(source):
    with pytest.raises(ConfigError) as caught:
        async with source.connect():
            pass
    return isinstance(caught.value, ServiceUnavailable)


async def test_a_server_that_is_down_is_told_from_one_that_is_wrongly_named(tmp_path):
    for status in (401, 403, 404, 429, 500, 502, 503):
        with over_http(*[status] * 9) as server:
            assert await is_outage(mcp("s", url=server.url)) == (status >= 429)
    assert await is_outage(mcp("s", url=server.url))
    assert await is_outage(mcp("s", command="false"))
    assert not await is_outage(mcp("s", command="no-such-server"))
    assert not await is_outage(mcp("s", command="false", cwd=tmp_path / "missing"))


async def test_a_call_waits_for_its_server_in_view_of_the_user():
    with over_http() as server:
        rig = Rig([mcp("s", url=server.url)])
        async with rig.agent, rig.agent.open("s") as session:
            server.shutdown()
            server.server_close()
            events = session.events()
            await session.send(batch(call("s__do")))
            async for event in events:
                if "trying again" in event.text:
                    break
            with over_http(503, port=server.server_port):
                await session.wait()
    assert [each.status for each in await rig.results("s")] == ["completed"]


async def test_a_call_that_a_gateway_may_have_passed_on_is_not_sent_again():
    with over_http() as server:
        rig = Rig([mcp("s", url=server.url)])
        async with rig.agent:
            server.statuses.append(504)
            assert "outcome unknown" in (await rig.one("s__do"))[1]


async def test_a_call_whose_server_stays_down_is_not_run(tmp_path):
    (up := tmp_path / "up").touch()
    rig = plain(up, retry_timeout=0.4)
    async with rig.agent:
        _, pid = await rig.one("s__do")
        up.unlink()
        await kill(int(pid))
        assert (await rig.one("s__do"))[1].startswith("Not run: cannot connect to the MCP server 's'")
        up.touch()
        assert (await rig.one("s__do"))[0] == "completed"


@pytest.mark.parametrize("given_up", [False, True])
async def test_later_calls_get_a_new_server_and_a_slow_call_keeps_the_old(tmp_path, given_up):
    rig = plain()
    async with rig.agent:
        _, old = await rig.one("s__do")
        async with rig.agent.open("slow") as slow:
            await slow.send(batch(call("s__do", touch=f"{tmp_path}/began", until=f"{tmp_path}/go")))
            await until((tmp_path / "began").exists)
            if given_up:
                await slow.stop()
            status, new = await rig.one("s__do")
            assert (status, new != old) == ("completed", True)
            if not given_up:
                (tmp_path / "go").touch()
        [result] = await rig.results("slow")
        assert result.status == "canceled" if given_up else text(result) == old
        await until(lambda: not lives(old))


async def test_a_call_that_was_sent_behind_a_hung_one_does_not_wait_out_its_timeout(tmp_path, monkeypatch):
    ping = connection.Attempt.answers_within

    async def answers_until_both_are_sent(attempt, seconds):
        return attempt.calls < 2 or await ping(attempt, seconds)

    monkeypatch.setattr(connection.Attempt, "answers_within", answers_until_both_are_sent)
    monkeypatch.setattr(executor, "HUNG_SECONDS", 0.3)
    rig = plain()
    async with rig.agent, rig.agent.open("hung") as session:
        await session.send(batch(*[call("s__do", until=f"{tmp_path}/go")] * 2))
        while not any(result.content for result in await rig.results("hung")):
            await trio.sleep(0.02)
        (tmp_path / "go").touch()
        await session.wait()
    hung, behind = sorted(await rig.results("hung"), key=lambda result: result.status)
    assert "stopped answering" in text(behind) and hung.status == "completed"


async def test_instructions_structured_rows_and_an_image_each_reach_the_model_once():
    PIL.Image.new("RGB", (3, 2)).save(file := io.BytesIO(), "PNG")
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(file.getvalue()).decode()}

    def result(block, structured):
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        return call("s__do", result={"content": [block], "structuredContent": structured})

    rig = plain()
    results = await rig.run(
        result("Found 2 rows.", {"rows": [7, 8]}),
        result('{\n "rows": [7, 8]}', {"rows": [7, 8]}),
        result("hello", {"result": "hello"}),
        result(image, {"content": [image]}),
        result(image, {"png": image["data"], "page": 4}),
    )
    assert list(map(text, results)) == [
        'Found 2 rows.\n{"rows":[7,8]}',
        '{\n "rows": [7, 8]}',
        "hello",
        "",
        '{"png":"[given above]","page":4}',
    ]
    assert all(isinstance(each.content[0], Image) for each in results[3:])
    assert ["Ids are in hex." in spec.description for spec in rig.model.requests[0].tools] == [True, False]


async def test_loopback_bypasses_the_proxy_and_its_certificate_is_checked(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with over_http(*[403] * 9) as proxy, over_http() as clear, over_http(tls=tls) as secure:
        for name in ("http_proxy", "https_proxy", "no_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, "" if name == "no_proxy" else proxy.url)
        assert not await is_outage(mcp("s", url=secure.url))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        for server in (clear, secure):
            assert (await Rig([mcp("s", url=server.url)]).one("s__do"))[0] == "completed"
