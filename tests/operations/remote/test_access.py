"""Who may use a worker, and what the others are told."""

import ssl

import pytest
import trio
import trustme
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from harness.errors import ConfigError
from harness.operations.remote import Worker, wire
from harness.operations.remote.wire import Request, Response
from harness.testing.operations_rig import text
from tests.operations.remote.workers import TOKEN, serving

BEARER = (b"Authorization", f"Bearer {TOKEN}".encode())


@pytest.fixture
async def served(tmp_path):
    async with serving(tmp_path) as served:
        yield served


async def echo(rig):
    async with rig.open() as operations:
        return text(await operations.run(rig.operation(operations, "shell", command="echo ran | tee ran")))


def client(served, headers=(BEARER,), version=wire.SUBPROTOCOL):
    return open_websocket_url(served.url, subprotocols=[version], extra_headers=list(headers))


async def response_to(socket, request):
    await socket.send_message(wire.pack(request))
    while not (response := wire.unpack(await socket.get_message(), Response)).id:
        pass
    return response.outcome


@pytest.mark.parametrize(
    ("headers", "version", "status"),
    [
        ([], wire.SUBPROTOCOL, 401),
        ([(b"Authorization", b"Bearer")], wire.SUBPROTOCOL, 401),
        ([(b"Authorization", BEARER[1][:-1])], wire.SUBPROTOCOL, 401),
        ([BEARER, (b"Origin", b"http://127.0.0.1")], wire.SUBPROTOCOL, 403),
        ([BEARER, (b"origin", b"null")], wire.SUBPROTOCOL, 403),
        ([BEARER], "harness.v0", 426),
    ],
)
async def test_the_handshake_needs_the_token_and_the_version_and_no_browser(served, headers, version, status):
    with pytest.raises(ConnectionRejected) as refused:
        async with client(served, headers, version):
            pass
    assert refused.value.status_code == status


async def test_with_a_wrong_token_nothing_runs(served):
    with pytest.raises(ConfigError, match=r"worker at 127.0.0.1:\d+: it refused the token") as refused:
        await echo(served.rig(token="wrong-secret"))
    assert "wrong-secret" not in str(refused.value)
    assert not (served.workspace / "ran").exists()


async def test_the_token_comes_from_the_environment_and_is_required(served, monkeypatch):
    with pytest.raises(ConfigError, match="set HARNESS_WORKER_TOKEN"):
        served.rig(token=None)
    monkeypatch.setenv("HARNESS_WORKER_TOKEN", f"{TOKEN}\r\n")
    assert await echo(served.rig(token=None)) == "ran"


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("127.0.0.1:1", {}, "ws://HOST:PORT"),
        ("http://127.0.0.1:1", {}, "ws://HOST:PORT"),
        ("ws://127.0.0.1:port", {}, "ws://HOST:PORT"),
        ("ws://127.0.0.1:0", {}, "ws://HOST:PORT"),
        ("ws://me:secret@127.0.0.1:1", {}, "no token in it"),
        ("ws://127.0.0.1:1", {"token": "a\r\nb"}, "printable"),
        ("ws://127.0.0.1:1", {"token": " "}, "needs a token"),
        ("ws://127.0.0.1:1", {"patience": -1}, "patience"),
        ("ws://127.0.0.1:1", {"tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "wss://"),
    ],
)
def test_bad_arguments_are_refused(url, options, cause):
    with pytest.raises(ConfigError, match=cause):
        Worker(url, **{"token": TOKEN} | options)


async def test_a_worker_that_is_not_there_is_named():
    with trio.socket.socket() as reserved:
        await reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match=r"127.0.0.1:\d+: (nothing listens there|it did not answer)"):
            async with Worker(f"ws://127.0.0.1:{reserved.getsockname()[1]}", token=TOKEN).connect():
                pass


@pytest.mark.parametrize(
    "junk", [b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", b"\xff\0\r\n\r\n", b"GET /" + b"a" * 99_999]
)
async def test_what_is_no_websocket_is_dropped_and_the_worker_goes_on(served, junk):
    async with await trio.open_tcp_stream("127.0.0.1", served.relay.port) as stream:
        try:
            await stream.send_all(junk)
            assert b"101" not in b"".join([data async for data in stream])
        except trio.BrokenResourceError:
            pass
    assert await echo(served.rig()) == "ran"


@pytest.mark.parametrize("message", ["not JSON", "[]", '{"verb": "other"}', "[" * 4000, " " * 6000])
async def test_a_bad_message_ends_only_its_connection(served, message, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE", 5000)
    async with client(served) as socket:
        await socket.send_message(message)
        with pytest.raises(ConnectionClosed):
            while True:
                await socket.get_message()
    assert await echo(served.rig()) == "ran"


@pytest.mark.parametrize(("verb", "subject"), [("release", "a/b/.."), ("release", ".."), ("sweep", "./")])
async def test_a_key_cannot_name_another_directory(served, verb, subject):
    async with client(served) as socket:
        assert "not a valid operation key" in text(await response_to(socket, Request(verb, subject, id=1)))


async def test_tls_is_served_and_its_certificate_is_checked(tmp_path):
    authority = trustme.CA()
    server, trusting = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(trusting)
    async with serving(tmp_path, server) as served:
        with pytest.raises(ConfigError, match="certificate is not trusted"):
            await echo(served.rig())
        with pytest.raises(ConfigError, match="closed"):
            async with Worker(served.url.replace("wss", "ws"), token=TOKEN).connect():
                pass
        assert not (tmp_path / "ran").exists()
        assert await echo(served.rig(tls=trusting)) == "ran"


async def test_wss_to_a_worker_without_tls_says_so(served):
    with pytest.raises(ConfigError, match="TLS handshake failed"):
        async with Worker(served.url.replace("ws", "wss"), token=TOKEN).connect():
            pass
