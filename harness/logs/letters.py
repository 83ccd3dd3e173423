"""What a process and a session's owner say to each other over the store's `Relay`.

- Any letter may be lost or repeated. The asker repeats its `Ask` until it has an answer.
- Whoever owns the session listens at the session's address, where only an `Ask` goes. An input goes to an
  address that lasts for one opening, so a letter that was left lying never reaches a later owner.
- Only the owner acknowledges an input, and only once its log has it. So the relay need not be durable.

Processes of two releases share a store during a deploy: add fields with defaults, and change none.
"""

import json
from contextlib import suppress
from typing import ClassVar, Literal, TypeAlias, get_args

import trio

from harness.protocols import Relay
from harness.records.classes import frozen
from harness.records.codec import decode, encode
from harness.records.log import Rest
from harness.records.text import JsonObject


@frozen
class Ask:
    """To the session's address. `sender` is an address that serves this one request."""

    tag: ClassVar[str] = "ask"
    sender: str
    wish: Literal["input", "rest", "watch"]


@frozen
class Working:
    """The owner lives, and has no answer yet."""

    tag: ClassVar[str] = "working"


@frozen
class Ready:
    """The owner wants the input, at the address `owner`."""

    tag: ClassVar[str] = "ready"
    owner: str


@frozen
class Offer:
    tag: ClassVar[str] = "offer"
    sender: str
    item: JsonObject
    """An encoded `Input`. Its files are in the store already."""


@frozen
class Accepted:
    tag: ClassVar[str] = "accepted"
    new: bool


@frozen
class Refused:
    tag: ClassVar[str] = "refused"
    owner: str
    error: str
    """The name of the class to raise."""
    message: str


@frozen
class AtRest:
    tag: ClassVar[str] = "at_rest"
    status: Rest
    seq: int


@frozen
class Unlogged:
    """A delta, a reset or a progress report, which came after the record `after`."""

    after: int
    kind: str
    text: str
    at: float
    call: str | None = None


@frozen
class News:
    """The `number`th letter to a watcher. The log reached `seq` as it was sent."""

    tag: ClassVar[str] = "news"
    feed: str
    number: int
    seq: int
    events: tuple[Unlogged, ...]
    last: bool = False


@frozen
class Mark:
    """Posted to oneself, to learn that all earlier letters have come."""

    tag: ClassVar[str] = "mark"


Letter: TypeAlias = Ask | Working | Ready | Offer | Accepted | Refused | AtRest | News | Mark

ASK_EVERY = 1
"""The most seconds between two `Ask` letters for one request."""


async def post(relay: Relay, address: str, letter: Letter) -> None:
    await relay.post(address, json.dumps(encode(letter)).encode())


def read(message: bytes) -> Letter | None:
    """`None` if this release does not understand the message."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        value = json.loads(message)
        letter: Letter = decode(value, {kind.tag: kind for kind in get_args(Letter)}[value["type"]])
        return letter
    return None


async def receive(mailbox: trio.abc.ReceiveChannel[bytes]) -> Letter:
    """The next letter. A cancelled call loses none."""
    while not (letter := read(await mailbox.receive())):
        pass
    return letter
