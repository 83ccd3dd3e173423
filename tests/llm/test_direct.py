import gzip
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx
import pytest
import trio
import trustme
from trio.testing import wait_all_tasks_blocked

from harness.llm.direct import MAX_HEAD_BYTES, DirectTransport

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


@asynccontextmanager
async def serving(answer, *, hangs_up=False, tls=None, name="127.0.0.1"):
    """Yield a client of a server that gives `answer` to each request, and the connections that it took."""
    taken, verify = [], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls:
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        authority.configure_trust(verify)

    async def serve(stream):
        taken.append(stream)
        if tls:
            stream = trio.SSLStream(stream, context, server_side=True, https_compatible=True)
        with suppress(trio.BrokenResourceError):
            while await stream.receive_some():
                await stream.send_all(answer)
                if hangs_up:
                    return

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.socket.getsockname()[1]}"
        async with httpx.AsyncClient(transport=DirectTransport(verify), base_url=url, timeout=30) as client:
            yield client, taken
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize(
    ("answer", "hangs_up", "connections"),
    [
        (OK, False, 1),
        (OK, True, 3),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, False, 1),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n", False, 1),
        (OK.replace(b"\r\n", b"\r\nConnection: close\r\n", 1), False, 3),
        (b"HTTP/1.0 200 OK\r\n\r\nhi", True, 3),
        (b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"hi", mtime=0), True, 3),
    ],
    ids=["kept", "dropped", "hints", "chunked", "close", "unframed", "gzip"],
)
async def test_a_connection_serves_for_as_long_as_it_can(answer, hangs_up, connections, tls):
    async with serving(answer, hangs_up=hangs_up, tls=tls) as (client, taken):
        for _ in range(3):
            assert (await client.post("/", content=b"{}")).text == "hi"
            await wait_all_tasks_blocked(0.01)
    assert len(taken) == connections


async def test_requests_that_overlap_do_not_share_a_connection():
    async with serving(OK) as (client, taken), client.stream("GET", "/") as unread:
        assert (await client.get("/")).text == "hi"
        assert await unread.aread() == b"hi"
    assert len(taken) == 2


async def test_a_connection_whose_reply_was_left_unread_is_closed():
    async with serving(OK[:-1]) as (client, taken):
        for _ in range(2):
            async with client.stream("GET", "/"):
                pass
        await wait_all_tasks_blocked(0.01)
        assert [stream.socket.fileno() for stream in taken] == [-1, -1]


async def test_a_refusal_is_read_although_the_server_did_not_read_the_request():
    async with serving(OK.replace(b"200 OK", b"413 Too Large"), hangs_up=True) as (client, _):
        assert (await client.post("/", content=bytes(32 * 2**20))).status_code == 413


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"", "without a response"),
        (b"SSH-2.0\r\n\r\n", "illegal status line"),
        (OK[:-1], "without sending complete message body"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2 * MAX_HEAD_BYTES, "too long"),
    ],
    ids=["nothing", "other protocol", "cut", "endless head"],
)
async def test_a_broken_reply_is_an_error_of_httpx(answer, words):
    async with serving(answer, hangs_up=True) as (client, _):
        with pytest.raises(httpx.RemoteProtocolError, match=words):
            await client.get("/")


async def test_a_certificate_for_another_name_is_refused():
    async with serving(OK, tls=True, name="other.test") as (client, _):
        with pytest.raises(httpx.ConnectError) as raised:
            await client.get("/")
    assert isinstance(raised.value.__cause__.__cause__, ssl.SSLCertVerificationError)


async def test_a_handshake_that_gets_no_answer_times_out(clock):
    async with serving(b"") as (client, _):
        with pytest.raises(httpx.ConnectTimeout):
            await client.get(client.base_url.copy_with(scheme="https"))
