"""The worker protocol: JSON over a WebSocket, with one response for each request.

Every request is safe to repeat, so the harness recovers from any fault by reconnecting and resending. There
is no cancel message: a cancel is another `run` request, with the status `canceling`.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from typing import Literal, Self, TypeVar

import trio
from attrs import evolve

from harness.errors import ConfigError
from harness.protocols import Operation, Outcome, Site
from harness.records.classes import frozen
from harness.records.codec import decode, encode
from harness.records.content import Attachment
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.records.text import dumps

T = TypeVar("T")

SUBPROTOCOL = "harness.v1"
TOKEN_VARIABLE = "HARNESS_WORKER_TOKEN"
MAX_MESSAGE = 32 * 2**20
READ_SIZE = 2**16
HEARTBEAT_INTERVAL = 3.0
"""Each side sends something at least this often, in seconds."""
IDLE_TIMEOUT = 15.0
"""A connection that receives nothing for this many seconds is considered dead."""


@frozen
class Request:
    """A message from the harness to the worker."""

    verb: Literal["run", "peek", "release", "sweep"]
    subject: str
    """An operation's key or, for a sweep, a session's scope."""
    operation: Operation | None = None
    settings: Settings = Settings()
    env: tuple[tuple[str, str], ...] = ()
    now: float = 0
    """The time on the harness's clock. The deadline uses that clock, and the worker's may differ."""
    tombstone: bool = False
    id: int = 0
    remove: bool = False
    """A sweep also deletes saved output and tombstones. A worker of release 0.1.0 ignores this."""
    sandbox: Sandbox | None = None


@frozen
class Response:
    """A message from the worker. The id 0 marks a greeting or a heartbeat, which answers no request."""

    id: int
    site: Site | None
    outcome: Outcome = Outcome("completed")
    images: tuple[str, ...] = ()
    """The bytes of the outcome's images, in Base64."""
    confines: bool = False
    """In a greeting: the worker reads `Request.sandbox`, which an earlier release would ignore."""

    @classmethod
    def of(cls, id: int, site: Site | None, outcome: Outcome) -> Self:
        """Make a response that carries the bytes of the outcome's images."""
        images = (part.data or b"" for part in outcome.content if isinstance(part, Attachment))
        return cls(id, site, outcome, tuple(b64encode(data).decode() for data in images))

    def outcome_with_images(self) -> Outcome:
        """Return the outcome with its images' bytes restored. Raises `ValueError` if any are missing."""
        images = {hashlib.sha256(data).hexdigest(): data for data in map(b64decode, self.images)}
        if any(isinstance(part, Attachment) and part.sha256 not in images for part in self.outcome.content):
            raise ValueError("an image came without its bytes")
        content = (
            evolve(part, data=images[part.sha256]) if isinstance(part, Attachment) else part
            for part in self.outcome.content
        )
        return evolve(self.outcome, content=tuple(content))


class MessageTooLarge(Exception):
    """A message exceeds `MAX_MESSAGE` bytes."""


def pack(message: Request | Response) -> bytes:
    """Encode a message. Raises `MessageTooLarge` if it exceeds the limit."""
    if len(data := dumps(encode(message))) > MAX_MESSAGE:
        raise MessageTooLarge(
            f"it takes {len(data):,} bytes, and a worker's link carries at most {MAX_MESSAGE:,}"
        )
    return data


def unpack(data: str | bytes, kind: type[T]) -> T:
    """Decode a message of the given class."""
    return decode(json.loads(data), kind)


def authorization(token: str | None) -> bytes:
    """Return the `Authorization` header's value for `token`, or for the token in the environment.

    Raises:
        ConfigError: If the token is missing or invalid.
    """
    token = os.environ.get(TOKEN_VARIABLE, "") if token is None else token
    if not (isinstance(token, str) and (token := token.strip())):
        raise ConfigError(f"a worker needs a token: set {TOKEN_VARIABLE} to the same secret on both sides")
    if not (token.isascii() and token.isprintable() and len(token) <= 1024):
        raise ConfigError("a worker's token must be at most 1,024 printable ASCII characters")
    return b"Bearer " + token.encode()


class WatchedStream(trio.abc.Stream):
    """Raises `OSError` when the stream ends, breaks or goes idle.

    Without this, trio-websocket would keep waiting in all three cases during a handshake.
    """

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        with trio.move_on_after(IDLE_TIMEOUT):
            try:
                if data := await self._stream.receive_some(max_bytes):
                    return data
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                pass
            raise ConnectionError("the connection was closed")
        raise TimeoutError(f"it said nothing for {IDLE_TIMEOUT:g} s")

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._stream)
