"""Sends one request over HTTP, for any protocol.

- Whatever the server or the network does, the outcome is a `Reply` or a `Failure`.
- Reading a body stops early only by cancelling its scope. That unwinds httpx's generators; `break` would leak
  them.
"""

import json
import math
import os
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.request import getproxies

import httpx
import trio
from attrs import evolve

from harness.llm import failures
from harness.llm.direct import DirectTransport
from harness.llm.endpoint import Endpoint
from harness.llm.sse import MAX_EVENT_BYTES, EventReader, TooLarge
from harness.llm.wire import MALFORMED, Decoder
from harness.records.requests import Failure, Reply
from harness.records.settings import Settings

CONNECT_SECONDS = 30
GET_SECONDS = 10
IDLE_SECONDS = 5
DRAIN_SECONDS = 1
"""How long to wait for the body to end after the last event, so that the connection can be reused."""
MAX_STREAM_BYTES = 256 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
_UNUSABLE = (httpx.InvalidURL, ValueError, ImportError, OSError)
_NO_BODY = httpx.ByteStream(b"")
_TIMEOUTS = {"timeout": httpx.Timeout(None, connect=CONNECT_SECONDS).as_dict()}


def _ssl_context(secure: bool) -> ssl.SSLContext:
    return _load_authorities(secure, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _load_authorities(secure: bool, file: str | None, directory: str | None) -> ssl.SSLContext:
    """Trust what the variables name, or else the system's store, where a company installs its authority."""
    if not secure:  # Loading root certificates is slow.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if file or directory:
        return ssl.create_default_context(cafile=file or None, capath=directory or None)
    if sys.platform == "darwin":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = httpx.create_ssl_context()  # A slim container has no store of its own.
    context.load_default_certs()
    return context


class _Client(NamedTuple):
    send: Callable[[httpx.Request], Awaitable[httpx.Response]]
    aclose: Callable[[], Awaitable[None]]


def _new_client(url: httpx.URL, *, is_local: bool) -> _Client:
    """Only proxies and a password in the URL need httpx's client, which costs a fifth of a request."""
    verify = _ssl_context(url.scheme == "https")
    if url.userinfo or (not is_local and getproxies()):
        client = httpx.AsyncClient(verify=verify, trust_env=not is_local)
        return _Client(partial(client.send, stream=True), client.aclose)
    transport = DirectTransport(verify)
    return _Client(transport.handle_async_request, transport.aclose)


class Transport:
    """One session's HTTP client, created on demand and closed after `IDLE_SECONDS` without use."""

    def __init__(self, endpoint: Endpoint, nursery: trio.Nursery) -> None:
        self._endpoint = endpoint
        self._client: _Client | None = None
        self._url: httpx.URL | None = None
        self._attempts = 0
        self._idle = trio.CancelScope()
        nursery.start_soon(self._close_when_idle)

    async def post(
        self,
        body: bytes,
        headers: Mapping[str, str],
        decoder: Decoder,
        settings: Settings,
        on_response: Callable[[], None],
    ) -> tuple[Reply | Failure, int | None]:
        """Send `body` and feed the response to `decoder`. Returns the outcome, and the status if any.

        Calls `on_response` on a successful status.
        """
        try:
            url, client = self._open()
        except _UNUSABLE as error:
            # The error's message may contain a proxy password.
            problem = f"the base URL or a proxy or certificate variable is unusable ({type(error).__name__})"
            return Failure("final", problem), None
        request = httpx.Request("POST", url, content=body, headers=headers, extensions=_TIMEOUTS)
        attempt = _Attempt(self._endpoint.address, decoder, settings)
        with self._in_use():
            outcome = await attempt.run(client, request, on_response)
        if not attempt.reusable:
            await self._close_if_unused()
        return outcome, attempt.status

    async def get(self, path: str, headers: Mapping[str, str]) -> Any:
        """Return the JSON at `path`, relative to the endpoint, or `None` if it cannot be had promptly."""
        body = bytearray()
        with suppress(httpx.HTTPError, *_UNUSABLE, *MALFORMED), trio.move_on_after(GET_SECONDS) as scope:
            url, client = self._open()
            request = httpx.Request("GET", url.join(path), headers=headers, extensions=_TIMEOUTS)
            with self._in_use():
                async with aclosing(await client.send(request)) as response:
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > MAX_EVENT_BYTES:
                            scope.cancel()
            return json.loads(body)
        return None

    def _open(self) -> tuple[httpx.URL, _Client]:
        url = self._url = self._url or httpx.URL(self._endpoint.url)
        self._client = self._client or _new_client(url, is_local=self._endpoint.is_local)
        return url, self._client

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._attempts += 1
        try:
            yield
        finally:
            self._attempts -= 1
            self._idle.deadline = trio.current_time() + IDLE_SECONDS

    async def _close_when_idle(self) -> None:
        try:
            while True:
                with self._idle:
                    await trio.sleep_forever()
                self._idle = trio.CancelScope()
                await self._close_if_unused()
        finally:
            await self._close_if_unused()

    async def _close_if_unused(self) -> None:
        if self._client and not self._attempts:
            client, self._client = self._client, None
            with trio.CancelScope(shield=True):
                await client.aclose()


class _Attempt:
    def __init__(self, address: str, decoder: Decoder, settings: Settings) -> None:
        self.reusable = True
        self._address = address
        self._decoder = decoder
        self._settings = settings
        self._scope = trio.CancelScope()
        self._response: httpx.Response | None = None
        self._body = bytearray()
        self._size = 0
        self._received_at = self._progress_at = trio.current_time()

    @property
    def status(self) -> int | None:
        return self._response.status_code if self._response else None

    async def run(
        self, client: _Client, request: httpx.Request, on_response: Callable[[], None]
    ) -> Reply | Failure:
        problem = "ended its reply before it was complete"
        try:
            with self._scope:
                self._scope.relative_deadline = self._settings.silence_timeout
                response = self._response = await client.send(request)
                # llama.cpp closes the connection after a stream, without announcing it.
                self.reusable = response.headers.get("server") != "llama.cpp"
                try:
                    if response.is_success:
                        on_response()
                        await self._read_reply(response)
                    else:
                        await self._read_error(response)
                finally:
                    await response.aclose()
                    # Break a reference cycle that would keep the request body alive until the next GC.
                    response.stream = _NO_BODY
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return Failure("retryable", f"cannot reach {self._address}: {_cause(error)}", unreachable=True)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            problem = f"broke the connection: {_cause(error)}"
        if self._scope.cancelled_caught:
            silence, stall = self._settings.silence_timeout, self._settings.stall_timeout
            problem = f"sent nothing for {silence:g} s"
            if self._progress_at + stall < self._received_at + silence and self._response:
                problem = f"sent only keep-alives for {stall:g} s"
        return self._outcome(Failure("retryable", f"{self._address} {problem}"))

    def _outcome(self, unfinished: Failure) -> Reply | Failure:
        response, decoder = self._response, self._decoder
        if response is None:
            return unfinished
        if not response.is_success:
            return failures.from_status(response.status_code, response.headers, bytes(self._body))
        try:
            if not decoder.failure and (reply := decoder.reply()):
                return reply
        except MALFORMED as error:
            self._malformed(error)
        return evolve(decoder.failure or unfinished, billable=True, usage=decoder.usage)

    async def _read_error(self, response: httpx.Response) -> None:
        async for chunk in response.aiter_bytes():
            self._body += chunk[: MAX_ERROR_BYTES - len(self._body)]
            if len(self._body) == MAX_ERROR_BYTES:
                self._scope.cancel()

    async def _read_reply(self, response: httpx.Response) -> None:
        decoder, media_type = self._decoder, response.headers.get("content-type", "").lower()
        events = None if media_type.startswith("application/json") else EventReader()
        if media_type.startswith("text/html"):
            decoder.fail(Failure("final", f"{self._address} sent a web page: correct the base URL"))
        self._reset_deadline(progress=True)
        async for chunk in response.aiter_bytes():
            if not decoder.ended:
                self._reset_deadline(progress=self._feed(chunk, events))
        if not decoder.ended:
            # A last event may lack its blank line. If it was cut short, it does not parse.
            self._feed(b"\n\n" if events else None, events)

    def _feed(self, chunk: bytes | None, events: EventReader | None) -> bool:
        """Decode `chunk`, and return whether it was more than a keep-alive. `None` ends a JSON body."""
        decoder, progress = self._decoder, False
        try:
            if chunk is None:
                decoder.complete_body(json.loads(self._body.decode("utf-8-sig", "replace")))
                return True
            self._size += len(chunk)
            if self._size > (limit := MAX_STREAM_BYTES if events else MAX_EVENT_BYTES):
                raise TooLarge(f"the reply is larger than {limit // 2**20} MiB")
            if events is None:
                self._body += chunk
                return not chunk.isspace()
            for data in events.feed(chunk):
                if data == b"[DONE]":
                    decoder.done()
                elif not decoder.ended:
                    progress |= decoder.event(json.loads(data.decode(errors="replace")))
        except TooLarge as error:
            decoder.fail(Failure("final", str(error)))
        except MALFORMED as error:
            self._malformed(error)
        return progress

    def _malformed(self, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        self._decoder.fail(Failure("retryable", f"{self._address} sent a malformed reply ({cause})"))

    def _reset_deadline(self, *, progress: bool) -> None:
        now = self._received_at = trio.current_time()
        if progress:
            self._progress_at = now
        if self._decoder.ended:
            self._scope.deadline = -math.inf if self._decoder.failure else now + DRAIN_SECONDS
        else:
            settings = self._settings
            self._scope.deadline = min(
                now + settings.silence_timeout, self._progress_at + settings.stall_timeout
            )


def _cause(error: BaseException) -> str:
    """Return the innermost error message. Trio wraps a refused connection in two uninformative errors."""
    if isinstance(error, httpx.ConnectTimeout):
        return f"no answer in {CONNECT_SECONDS} s"
    text = type(error).__name__
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, BaseExceptionGroup):
            link = link.exceptions[0]
        if isinstance(link, OSError) and (link.errno or 0) > 0 and not isinstance(link, ssl.SSLError):
            return str(link) if isinstance(link, socket.gaierror) else os.strerror(link.errno or 0)
        text = str(link) or text
        link = link.__cause__ or link.__context__
    return text
