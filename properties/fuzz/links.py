"""The messages of the worker link and of the relay."""

import json
from contextlib import suppress

from harness.errors import ConfigError
from harness.logs import letters
from harness.operations.remote import wire
from harness.protocols import Image, Operation, Outcome, Site, Text
from harness.records.codec import encode
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.stores import blob_hash
from properties.fuzz.draw import Draw

_SITE = Site("host", "boot")
_RUN = Operation("c1", "shell", 1, "s/n/c1", "reattach", state={"command": "ls"}, site=_SITE, deadline=9.5)
_SETTINGS = Settings(grace=3.5, max_turns=4, cache_ttl="1h", max_cost=1.5)
_PICTURE = Image(blob_hash(b"png"), "image/png", 2, 2, b"png", 3)
MESSAGES = (
    wire.Request(
        "run", _RUN.key, _RUN, _SETTINGS, (("A", "b"),), 1.5, True, 7, True, Sandbox(writable=("/a",))
    ),
    wire.Response.of(7, _SITE, Outcome("failed", (Text("no"), _PICTURE), unknown=True)),
)
LETTERS = (
    letters.Ask("a", "input"),
    letters.Offer("a", {"id": "m"}),
    letters.AtRest("done", 3),
    letters.Refused("a", "InputError", "no"),
    letters.News("f", 1, 2, (letters.Unlogged(1, "delta", "Hi", 1.5, "c1"),), True),
)


def _damaged(draw: Draw, message) -> bytes:
    data = json.dumps(draw.damaged(encode(message))).encode()
    return draw.bytes([b"[" * 2000, b"\xef\xbb\xbf", b"\0"], 1) + data if draw.below(16) == 15 else data


def worker_message(draw: Draw) -> None:
    """A message is refused, or means the same when it is passed on."""
    message = draw.one(MESSAGES)
    assert wire.pack(wire.unpack(wire.pack(message), type(message))) == wire.pack(message)
    with suppress(ValueError, RecursionError, ConfigError):  # Each ends only that connection.
        found = wire.unpack(_damaged(draw, message), type(message))
        assert wire.unpack(wire.pack(found), type(message)) == found
        if isinstance(found, wire.Response):
            for part in found.outcome_with_images().content:
                assert isinstance(part, Text) or blob_hash(part.data) == part.sha256


def relay_letter(draw: Draw) -> None:
    """A letter is dropped or understood, and never ends its reader."""
    if letter := letters.read(_damaged(draw, draw.one(LETTERS))):
        assert repr(letters.read(json.dumps(encode(letter)).encode())) == repr(letter)


TARGETS = worker_message, relay_letter
