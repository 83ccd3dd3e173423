import gzip
from functools import partial

import pytest
import trio

from harness.errors import ToolError
from harness.primitives import http_request
from tests.primitives.jobs import new_job


def answer(status, body=b"", *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


async def serve(nursery, reply):
    """Returns its URL, and the heads of the requests that it gets."""
    heads = []

    async def handle(stream):
        received = b""
        while b"\r\n\r\n" not in received:
            received += await stream.receive_some()
        heads.append(received.decode().lower())
        await stream.send_all(reply)
        await stream.send_eof()
        async for _ in stream:
            pass

    [listener] = await nursery.start(partial(trio.serve_tcp, handle, 0, host="127.0.0.1"))
    return f"http://127.0.0.1:{listener.socket.getsockname()[1]}/", heads


async def test_a_request_carries_the_operations_key(tmp_path, nursery):
    url, heads = await serve(nursery, answer(201, gzip.compress(b'{"id": 7}'), "Content-Encoding: gzip"))
    response = await http_request(new_job(tmp_path), "POST", url, json={}, headers={"X-Team": "a"})
    assert (response.status_code, response.json()) == (201, {"id": 7})
    assert response.headers["Content-Length"] == "9"
    assert "idempotency-key: s/n/c1\r\n" in heads[0] and "x-team: a\r\n" in heads[0]


@pytest.mark.parametrize("status", [307, 429, 500])
async def test_nothing_is_retried_or_followed(tmp_path, nursery, status):
    url, heads = await serve(nursery, answer(status, b"", "Location: /elsewhere"))
    assert (await http_request(new_job(tmp_path), "GET", url)).status_code == status
    assert len(heads) == 1


async def test_the_limit_counts_unpacked_bytes(tmp_path, nursery):
    url, _ = await serve(nursery, answer(200, gzip.compress(bytes(5000)), "Content-Encoding: gzip"))
    assert len((await http_request(new_job(tmp_path), "GET", url, limit=5000)).content) == 5000
    with pytest.raises(ToolError, match="larger than 4,999 bytes"):
        await http_request(new_job(tmp_path), "GET", url, limit=4999)


@pytest.mark.parametrize("reply", [b"", b"junk\r\n\r\n", answer(200, b"cut short")[:-3]])
async def test_a_broken_answer_is_an_error_that_quotes_no_key(tmp_path, nursery, reply):
    url, _ = await serve(nursery, reply)
    with pytest.raises(ToolError, match=r"^The request failed \(RemoteProtocolError\)\.$"):
        await http_request(new_job(tmp_path), "GET", url + "?key=secret")


async def test_a_header_cannot_add_another(tmp_path, nursery):
    url, heads = await serve(nursery, answer(200))
    with pytest.raises(ToolError, match=r"^The request failed \(LocalProtocolError\)\.$"):
        await http_request(new_job(tmp_path), "GET", url, headers={"X-Key": "secret\r\nX-Admin: 1"})
    assert heads == []
