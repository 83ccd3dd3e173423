"""Requests that need more than a plain connection."""

from functools import partial

import pytest
import trio

import harness
from harness.testing.server.http import serve_connection


@pytest.fixture
async def asked(nursery):
    """Sends a request to a base URL, in which `{port}` is that of a server that refuses it."""
    seen = []

    async def refuse(peer):
        seen.append(peer)
        peer.start(400, {})
        await peer.send(end=True)

    serve = partial(trio.serve_tcp, partial(serve_connection, refuse), 0, host="127.0.0.1")
    port = (await nursery.start(serve))[0].socket.getsockname()[1]

    async def ask(url):
        model = harness.model("chat/small", base_url=url.format(port=port), window=9000)
        with pytest.raises(harness.ModelError, match="400"):
            await harness.Agent(model, store=harness.MemoryStore()).run("Hi.")
        return seen[-1]

    ask.port = port
    return ask


async def test_a_password_in_the_url_is_sent(asked):
    peer = await asked("http://ann:sesame@127.0.0.1:{port}/v1")
    assert peer.headers["authorization"] == "Basic YW5uOnNlc2FtZQ=="


async def test_a_proxy_is_used_for_all_but_loopback(asked, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{asked.port}")
    # Only a proxy is sent the whole URL. This short spelling of the same server does not count as loopback.
    assert (await asked("http://127.1:{port}/v1")).path.startswith("http://127.1:")
    assert (await asked("http://127.0.0.1:{port}/v1")).path == "/v1/chat/completions"
