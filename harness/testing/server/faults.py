"""What a script can hold besides replies: the ways in which a provider fails."""

from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import field, frozen

from harness.records.requests import Failure
from harness.testing.scripted import Step


@frozen
class HttpError:
    """An error status, with its reason in the protocol's own envelope."""

    status: int
    message: str = "The script calls for this error."
    code: str | None = None
    headers: Mapping[str, str] = field(factory=dict)


@frozen
class Broken:
    """A reply whose stream lacks its ending. The request is billed.

    cut          the body ends cleanly
    reset        the connection closes in mid-body
    error        an event says that the provider is overloaded
    silence      nothing more comes, until the client leaves
    keep_alives  only keep-alives come, one `every` so many seconds
    """

    reply: Step
    how: Literal["cut", "reset", "error", "silence", "keep_alives"] = "cut"
    every: float = 1


@frozen
class Slow:
    """A reply that pauses for `seconds` before its ending."""

    reply: Step
    seconds: float


@frozen
class Raw:
    """A body as it stands, such as a recorded stream. A sequence is sent as so many chunks."""

    body: bytes | Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(factory=lambda: {"content-type": "text/event-stream"})


def error_for(failure: Failure) -> HttpError:
    """The answer that a client should class as `failure`."""
    status, code = {
        "retryable": (500 if failure.retry_after is None else 429, None),
        "final": (400, None),
        "overflow": (400, "context_length_exceeded"),
        "reasoning": (400, "invalid_encrypted_content"),
        "images": (400, "invalid_image"),
    }[failure.kind]
    headers = {} if failure.retry_after is None else {"retry-after": f"{failure.retry_after:g}"}
    return HttpError(status, failure.message, code, headers)
