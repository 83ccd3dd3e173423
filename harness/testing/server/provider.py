"""The server: it judges a request, bills it, and answers from a script."""

import inspect
import json
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Self

import trio
from attrs import define, field

from harness.records.requests import Failure, Reply, Request
from harness.records.usage import Usage
from harness.testing.scripted import as_outcome
from harness.testing.server import chat, messages, responses
from harness.testing.server.answers import Answer, Rendering, to_json, to_sse
from harness.testing.server.blocks import Block, Json, Wire, flatten
from harness.testing.server.cache import Cache
from harness.testing.server.faults import Broken, HttpError, Raw, Slow, error_for
from harness.testing.server.http import MAX_BODY_BYTES, Peer, converse
from harness.testing.server.neutral import purpose_of, request_of
from harness.testing.server.rules import Refusal, refusal
from harness.util.exceptions import ungrouped

_WIRES: dict[str, Wire] = {
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/chat/completions": "chat",
}
_WRITERS = {"responses": responses, "messages": messages, "chat": chat}
_JSON = {"content-type": "application/json"}


@define
class Received:
    """One request, and what became of it."""

    wire: Wire
    headers: Mapping[str, str]
    body: Json = field(repr=False)
    at: float
    """On the server's Trio clock."""
    refusal: Refusal | None = None
    usage: Usage | None = None
    """What was billed."""

    @property
    def blocks(self) -> list[Block]:
        return flatten(self.wire, self.body)

    @property
    def request(self) -> Request:
        return request_of(self.body, self.blocks)


class ProviderServer:
    """Responses, Messages and Chat Completions on a loopback port. Give clients `url` as their base URL.

    `async with` serves on the caller's event loop and clock, and `with` in a thread. `script` is that of a
    `ScriptedModel`, and may also hold `thinking` parts and the faults `HttpError`, `Broken`, `Slow` and
    `Raw`. Refused requests and cache refreshes never reach the script.
    """

    def __init__(
        self,
        script: Iterable[object] | Callable[[Request], object],
        *,
        window: int | None = None,
        key: str | None = None,
        min_cached: int = 1024,
        keep: int | None = None,
    ) -> None:
        self.url = ""
        self.requests: deque[Received] = deque(maxlen=keep)
        """The newest `keep`, or all."""
        self.refusals: list[Refusal] = []
        self.usage = Usage()
        """All that was billed."""
        self.connections = 0
        self.window = window
        self._key = key
        self._script = script if callable(script) else iter([script] if isinstance(script, str) else script)
        self._cache = Cache(min_cached)
        self._answers = 0
        self._skipped = 0.0
        self._error: Exception | None = None

    def age_cache(self, seconds: float) -> None:
        """Make every cache entry that much older."""
        self._skipped += seconds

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
                serve = partial(trio.serve_tcp, self._converse, 0, host="127.0.0.1", handler_nursery=nursery)
                listeners: Any = await nursery.start(serve)
                self.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1"
                yield
                nursery.cancel_scope.cancel()
        if self._error:
            raise self._error

    @contextmanager
    def _threaded(self) -> Iterator[None]:
        """An exception in the script stops the server, and is raised on leaving."""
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

    async def _converse(self, stream: trio.SocketStream) -> None:
        self.connections += 1
        try:
            await converse(self._answer, stream)
        except Exception as error:
            # If the block ends while Trio closes the stream, the cancellation takes this error's place.
            self._error = error
            raise

    async def _answer(self, peer: Peer) -> None:
        if peer.method != "POST" or not (wire := _WIRES.get(peer.path)):
            return await _fail(peer, "responses", HttpError(404, f"There is no {peer.method} {peer.path}."))
        received = Received(wire, peer.headers, {}, trio.current_time())
        self.requests.append(received)
        if problem := self._judge(received, peer.body):
            received.refusal = problem
            self.refusals.append(problem)
            return await _fail(peer, wire, HttpError(problem.status, problem.message, problem.code))
        blocks = received.blocks
        match step := await self._next_step(received.body, blocks):
            case HttpError():
                return await _fail(peer, wire, step)
            case Raw():
                peer.start(step.status, step.headers)
                chunks = [step.body] if isinstance(step.body, bytes) else step.body
                return await peer.send(*chunks, end=True)
        fault = step if isinstance(step, Broken | Slow) else None
        if isinstance(outcome := as_outcome(fault.reply if fault else step), Failure):
            return await _fail(peer, wire, error_for(outcome))
        answer = self._bill(received, blocks, outcome)
        return await _write(peer, received, _WRITERS[wire].render(answer), fault)

    def _judge(self, received: Received, data: bytes) -> Refusal | None:
        headers = received.headers
        if len(data) > MAX_BODY_BYTES:
            return Refusal("The request exceeds the maximum size.", "request_too_large", 413)
        try:
            received.body = json.loads(data.decode())
        except (ValueError, RecursionError):
            return Refusal("The request body is not valid JSON.")
        key = headers.get("x-api-key") if received.wire == "messages" else None
        if self._key and key != self._key and headers.get("authorization") != f"Bearer {self._key}":
            return Refusal("Incorrect API key provided.", "invalid_api_key", 401)
        if received.wire == "messages" and "anthropic-version" not in headers:
            return Refusal("anthropic-version: header is required.")
        return refusal(received.wire, received.body, window=self.window)

    async def _next_step(self, body: Json, blocks: list[Block]) -> Any:
        if (purpose := purpose_of(body, blocks)) == "refresh":
            return Reply(())
        if not callable(self._script):
            if purpose == "summary":
                return "A scripted summary."
            return next(self._script, HttpError(400, "The script has no more replies."))
        step = self._script(request_of(body, blocks))
        return await step if inspect.isawaitable(step) else step

    def _bill(self, received: Received, blocks: list[Block], reply: Reply) -> Answer:
        prompt = self._cache.bill(received.wire, received.body, blocks, received.at + self._skipped)
        self._answers += 1
        answer = Answer.of(reply, self._answers, received.body, blocks, prompt)
        received.usage = answer.usage
        self.usage += answer.usage
        return answer


async def _fail(peer: Peer, wire: Wire, error: HttpError) -> None:
    peer.start(error.status, {**_JSON, **error.headers})
    await peer.send(to_json(_WRITERS[wire].envelope(error)), end=True)


async def _write(peer: Peer, received: Received, reply: Rendering, fault: Broken | Slow | None) -> None:
    writer = _WRITERS[received.wire]
    if received.body.get("stream"):
        peer.start(200, {"content-type": "text/event-stream"})
        head, tail = list(map(to_sse, reply.events)), list(map(to_sse, reply.ending))
        keep_alive = writer.KEEP_ALIVE
    else:
        peer.start(200, _JSON)
        head, tail, keep_alive = [], [to_json(reply.whole)], b"\n"
    if fault is None:
        return await peer.send(*head, *tail, end=True)
    await peer.send(*head)
    match fault:
        case Slow() if await peer.stays(fault.seconds):
            await peer.send(*tail, end=True)
        case Broken(how="cut"):
            await peer.send(end=True)
        case Broken(how="error"):
            await peer.send((to_sse if head else to_json)(writer.OVERLOADED), end=True)
        case Broken(how="silence"):
            await peer.stays(math.inf)
        case Broken(how="keep_alives"):
            while await peer.stays(fault.every):
                await peer.send(keep_alive)
    return None
