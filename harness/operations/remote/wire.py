"""What a harness and a worker say to each other: JSON over a WebSocket, one answer for each ask.

Every ask is safe to repeat, so a harness mends any fault by connecting again and asking again. There is no
message for a cancel: it is `run` once more, with the status `canceling`.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from typing import Literal, Self, TypeVar

import trio
from attrs import evolve, frozen

from harness.errors import ConfigError
from harness.protocols import Image, Operation, Outcome, Site
from harness.records.codec import decode, encode
from harness.records.settings import Settings
from harness.records.text import dumps

T = TypeVar("T")

SUBPROTOCOL = "harness.v1"
TOKEN_VARIABLE = "HARNESS_WORKER_TOKEN"
MAX_MESSAGE = 32 * 2**20
READ_SIZE = 2**16
BEAT = 3.0
"""Each side says something at least this often, in seconds."""
SILENCE = 15.0
"""A connection that brings no byte for this long is dead."""


@frozen
class Ask:
    verb: Literal["run", "peek", "release", "sweep"]
    subject: str
    """An operation's key or, for a sweep, a session's scope."""
    operation: Operation | None = None
    settings: Settings = Settings()
    env: tuple[tuple[str, str], ...] = ()
    now: float = 0
    """By the harness's clock, which the deadline is on and the worker's need not agree with."""
    tombstone: bool = False
    id: int = 0


@frozen
class Answer:
    """With the id 0 it answers nothing: it is the greeting, or a beat."""

    id: int
    site: Site | None
    outcome: Outcome = Outcome("completed")
    images: tuple[str, ...] = ()
    """The bytes of the outcome's images, in Base64."""

    @classmethod
    def of(cls, id: int, site: Site | None, outcome: Outcome) -> Self:
        images = (part.data or b"" for part in outcome.content if isinstance(part, Image))
        return cls(id, site, outcome, tuple(b64encode(data).decode() for data in images))

    def whole(self) -> Outcome:
        """Raises `ValueError`."""
        images = {hashlib.sha256(data).hexdigest(): data for data in map(b64decode, self.images)}
        if any(isinstance(part, Image) and part.sha256 not in images for part in self.outcome.content):
            raise ValueError("an image came without its bytes")
        content = (
            evolve(part, data=images[part.sha256]) if isinstance(part, Image) else part
            for part in self.outcome.content
        )
        return evolve(self.outcome, content=tuple(content))


class TooLarge(Exception):
    pass


def pack(message: Ask | Answer) -> bytes:
    if len(data := dumps(encode(message))) > MAX_MESSAGE:
        raise TooLarge(f"it takes {len(data):,} bytes, and a worker's link carries at most {MAX_MESSAGE:,}")
    return data


def unpack(data: str | bytes, kind: type[T]) -> T:
    return decode(json.loads(data), kind)


def authorization(token: str | None) -> bytes:
    """The header's value, from `token` or else the environment."""
    token = os.environ.get(TOKEN_VARIABLE, "") if token is None else token
    if not (isinstance(token, str) and (token := token.strip())):
        raise ConfigError(f"a worker needs a token: set {TOKEN_VARIABLE} to one secret on both sides")
    if not (token.isascii() and token.isprintable() and len(token) <= 1024):
        raise ConfigError("a worker's token must be at most 1,024 printable ASCII characters")
    return b"Bearer " + token.encode()


class Watched(trio.abc.Stream):
    """Turns an end, a break or a silence into an `OSError`. In a handshake, trio-websocket waits them out."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        with trio.move_on_after(SILENCE):
            try:
                if data := await self._stream.receive_some(max_bytes):
                    return data
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                pass
            raise ConnectionError("the connection was closed")
        raise TimeoutError(f"it said nothing for {SILENCE:g} s")

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._stream)
