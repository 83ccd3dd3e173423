"""The fake provider, which validates each request, bills it, and replies from a script."""

import inspect
import json
import math
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Self

import trio
from attrs import define, evolve, field

from harness.records.requests import Failure, Reply, Request
from harness.records.usage import Usage
from harness.testing.scripted import as_outcome
from harness.testing.server import chat, messages, responses
from harness.testing.server.blocks import Block, Json, Wire, flatten, without_trailing_instructions
from harness.testing.server.cache import Cache
from harness.testing.server.decoding import purpose_of, request_of
from harness.testing.server.faults import Broken, HttpError, Raw, Refusal, Slow, error_for
from harness.testing.server.http import MAX_BODY_BYTES, HttpExchange, serve_connection
from harness.testing.server.reading import truncated, without_unbound_reasoning
from harness.testing.server.replies import PreparedReply, Rendering, to_json, to_sse
from harness.testing.server.rules import refusal
from harness.util.exceptions import ungrouped

_WIRES: dict[str, Wire] = {
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/chat/completions": "chat",
}
_WRITERS = {"responses": responses, "messages": messages, "chat": chat}
_CLOUD_PREFIX = re.compile("^/(openai|anthropic)")
_UPDATES_BETA = "thinking-display-updates-2026-08-18"
_EFFORT_BETA = "mid-conversation-output-config-2026-07-01"
_JSON = {"content-type": "application/json"}


@define
class Received:
    """A request that a `ProviderServer` received, and its outcome."""

    wire: Wire
    headers: Mapping[str, str]
    body: Json = field(repr=False)
    at: float
    """The arrival time, on the server's Trio clock."""
    refusal: Refusal | None = None
    """Why the request was rejected, if it was."""
    usage: Usage | None = None
    """The tokens billed, if any."""
    path: str = ""
    unread: int = 0
    """How many blocks the server dropped without an error, by truncation or as reasoning after an edit."""

    @property
    def blocks(self) -> list[Block]:
        """The body as a list of blocks. See `flatten`."""
        return flatten(self.wire, self.body)

    @property
    def request(self) -> Request:
        """The body as a `Request`, without images or reasoning."""
        return request_of(self.body, self.blocks)


class ProviderServer:
    """A fake provider that serves Responses, Messages and Chat Completions on a loopback port.

    The server rejects requests that a real provider would, and simulates prompt caching. Use `async with` to
    serve on the caller's event loop and clock, or `with` to serve in a thread. Leaving the block stops the
    server. An exception in the script also stops it, and is raised from the block.

    Args:
        script: As for `ScriptedModel`. Replies may also contain `thinking` parts, or be one of the faults
            `HttpError`, `Broken`, `Slow` and `Raw`. Rejected requests and cache refreshes never reach the
            script.
        window: Reject prompts of more than this many tokens.
        truncate: Drop the oldest messages of a prompt that exceeds `window`, instead of rejecting it.
        key: Require this API key. Assign to `key` to make it expire.
        min_cached: The shortest prefix to cache, in tokens. Defaults to the model's own, or 1,024.
        refreshes: Whether to accept cache refreshes, which many gateways reject.
        keep: Keep only this many of the newest `requests`. Defaults to all.

    Attributes:
        url: The base URL for clients, set on entering the block.
        requests: The requests received, as `Received` objects.
        refusals: The reason for each rejected request.
        usage: The total billed.
        connections: The number of TCP connections accepted.
    """

    def __init__(
        self,
        script: Iterable[object] | Callable[[Request], object],
        *,
        window: int | None = None,
        key: str | None = None,
        truncate: bool = False,
        min_cached: int | None = None,
        refreshes: bool = True,
        keep: int | None = None,
    ) -> None:
        self.url = ""
        self.requests: deque[Received] = deque(maxlen=keep)
        self.refusals: list[Refusal] = []
        self.usage = Usage()
        self.connections = 0
        self.window = window
        self.key = key
        self._truncate, self._refreshes = truncate, refreshes
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)
        self._cache = Cache(min_cached)
        self._reply_count = 0
        self._cache_offset = 0.0
        self._error: Exception | None = None

    def age_cache(self, seconds: float) -> None:
        """Make every prompt cache entry `seconds` older, to test expiry without waiting."""
        self._cache_offset += seconds

    async def __aenter__(self) -> Self:
        self._on_loop = self._serving()
        await self._on_loop.__aenter__()
        return self

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._on_loop.__aexit__(*error)

    def __enter__(self) -> Self:
        self._in_thread = self._threaded()
        self._in_thread.__enter__()
        return self

    def __exit__(self, *error: Any) -> bool | None:
        return self._in_thread.__exit__(*error)

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        with ungrouped():
            async with trio.open_nursery() as nursery:
                serve = partial(
                    trio.serve_tcp, self._handle_connection, 0, host="127.0.0.1", handler_nursery=nursery
                )
                listeners: Any = await nursery.start(serve)
                self.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1"
                yield
                nursery.cancel_scope.cancel()
        if self._error:
            raise self._error

    @contextmanager
    def _threaded(self) -> Iterator[None]:
        stop: Future[Callable[[], None]] = Future()

        async def serve() -> None:
            async with self._serving():
                done = trio.Event()
                stop.set_result(partial(trio.lowlevel.current_trio_token().run_sync_soon, done.set))
                await done.wait()

        with ThreadPoolExecutor(1, "ProviderServer") as thread:
            served: Future[Any] = thread.submit(trio.run, serve)
            if wait([stop, served], return_when="FIRST_COMPLETED").done == {served}:
                served.result()
            try:
                yield
            finally:
                try:
                    stop.result()()
                finally:
                    served.result()

    async def _handle_connection(self, stream: trio.SocketStream) -> None:
        self.connections += 1
        try:
            await serve_connection(self._handle_request, stream)
        except Exception as error:
            # Keep the error: if the block ends while Trio closes the stream, Cancelled replaces it.
            self._error = error
            raise

    async def _handle_request(self, exchange: HttpExchange) -> None:
        if (exchange.method, exchange.path) == ("GET", "/v1/models") and self.window and not self._truncate:
            names = {each.body["model"] for each in self.requests if not each.refusal}
            listed = [{"id": name, "object": "model", "max_model_len": self.window} for name in sorted(names)]
            exchange.start(200, _JSON)
            return await exchange.send(to_json({"object": "list", "data": listed}), end=True)
        if exchange.method != "POST" or not (wire := _WIRES.get(_CLOUD_PREFIX.sub("", exchange.path))):
            return await _send_error(
                exchange, "responses", HttpError(404, f"There is no {exchange.method} {exchange.path}.")
            )
        received = Received(wire, exchange.headers, {}, trio.current_time(), path=exchange.path)
        self.requests.append(received)
        if problem := self._validate(received, exchange.body):
            received.refusal = problem
            self.refusals.append(problem)
            return await _send_error(exchange, wire, HttpError(problem.status, problem.message, problem.code))
        blocks = received.blocks
        read = without_unbound_reasoning(wire, received.body, blocks)
        if self._truncate and self.window:
            read = truncated(read, self.window)
        received.unread = len(blocks) - len(read)
        match step := await self._next_step(received.body, read or blocks[:1]):
            case HttpError():
                return await _send_error(exchange, wire, step)
            case Raw():
                exchange.start(step.status, step.headers)
                chunks = [step.body] if isinstance(step.body, bytes) else step.body
                return await exchange.send(*chunks, end=True)
        fault = step if isinstance(step, Broken | Slow) else None
        if isinstance(outcome := as_outcome(fault.reply if fault else step), Failure):
            return await _send_error(exchange, wire, error_for(outcome))
        answer = evolve(self._bill(received, read, outcome), prompt=without_trailing_instructions(blocks))
        return await _send_reply(exchange, received, _WRITERS[wire].render(answer), fault)

    def _validate(self, received: Received, data: bytes) -> Refusal | None:
        headers = received.headers
        if len(data) > MAX_BODY_BYTES:
            return Refusal("The request exceeds the maximum size.", "request_too_large", 413)
        try:
            received.body = json.loads(data.decode())
        except (ValueError, RecursionError):
            return Refusal("The request body is not valid JSON.")
        key = headers.get("x-api-key") if received.wire == "messages" else None
        if self.key and key != self.key and headers.get("authorization") != f"Bearer {self.key}":
            return Refusal("Incorrect API key provided.", "invalid_api_key", 401)
        if received.wire == "messages" and "anthropic-version" not in headers:
            return Refusal("anthropic-version: header is required.")
        match received.body:
            case {"thinking": {"display": "updates"}} if _UPDATES_BETA not in headers.get(
                "anthropic-beta", ""
            ):
                return Refusal("thinking.adaptive.display: Input should be 'summarized' or 'omitted'.")
            case {"messages": list(said)} if _EFFORT_BETA not in headers.get("anthropic-beta", ""):
                for index, message in enumerate(said):
                    if isinstance(message, dict) and "output_config" in message:
                        return Refusal(f"messages.{index}.output_config: Extra inputs are not permitted.")
        return refusal(received.wire, received.body, window=None if self._truncate else self.window)

    async def _next_step(self, body: Json, blocks: list[Block]) -> Any:
        if (purpose := purpose_of(body, blocks)) == "refresh":
            return Reply(()) if self._refreshes else HttpError(400, "A request must ask for some output.")
        if not callable(self._script):
            if purpose == "summary":
                return "A scripted summary."
            return next(self._script, HttpError(400, "The script has no more replies."))
        step = self._script(request_of(body, blocks))
        return await step if inspect.isawaitable(step) else step

    def _bill(self, received: Received, blocks: list[Block], reply: Reply) -> PreparedReply:
        prompt = self._cache.bill(received.wire, received.body, blocks, received.at + self._cache_offset)
        self._reply_count += 1
        answer = PreparedReply.of(reply, self._reply_count, received.body, blocks, prompt)
        received.usage = answer.usage
        self.usage += answer.usage
        return answer


async def _send_error(exchange: HttpExchange, wire: Wire, error: HttpError) -> None:
    exchange.start(error.status, {**_JSON, **error.headers})
    await exchange.send(to_json(_WRITERS[wire].envelope(error)), end=True)


async def _send_reply(
    exchange: HttpExchange, received: Received, reply: Rendering, fault: Broken | Slow | None
) -> None:
    writer = _WRITERS[received.wire]
    if received.body.get("stream"):
        exchange.start(200, {"content-type": "text/event-stream"})
        head, tail = list(map(to_sse, reply.events)), list(map(to_sse, reply.ending))
        keep_alive = writer.KEEP_ALIVE
    else:
        exchange.start(200, _JSON)
        head, tail, keep_alive = [], [to_json(reply.whole)], b"\n"
    if fault is None:
        return await exchange.send(*head, *tail, end=True)
    await exchange.send(*head)
    match fault:
        case Slow() if await exchange.stays_connected(fault.seconds):
            await exchange.send(*tail, end=True)
        case Broken(how="cut"):
            await exchange.send(end=True)
        case Broken(how="error"):
            await exchange.send((to_sse if head else to_json)(writer.OVERLOADED), end=True)
        case Broken(how="silence"):
            await exchange.stays_connected(math.inf)
        case Broken(how="keep_alives"):
            while await exchange.stays_connected(fault.every):
                await exchange.send(keep_alive)
    return None
