"""Provider faults that a `ProviderServer` script can contain in place of a reply, and refusals."""

from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import field, frozen

from harness.records.requests import Failure
from harness.testing.scripted import Step


@frozen
class Refusal:
    """The error with which a provider would reject a request.

    Attributes:
        message: The error message.
        code: The provider's error code, if it has one.
        status: The HTTP status.
    """

    message: str
    code: str | None = None
    status: int = 400


@frozen
class HttpError:
    """A script step that responds with an HTTP error, in the protocol's error format.

    Args:
        status: The HTTP status.
        message: The error message.
        code: The provider's error code, such as `context_length_exceeded`.
        headers: Extra response headers, such as `retry-after`.
    """

    status: int
    message: str = "The script calls for this error."
    code: str | None = None
    headers: Mapping[str, str] = field(factory=dict)


@frozen
class Broken:
    """A script step that streams a reply without its final events. The request is still billed.

    Args:
        reply: The reply to start sending.
        how: What happens instead of the final events. "cut" ends the body cleanly, "reset" closes the
            connection mid-body, "error" sends an overloaded event, "silence" sends nothing until the client
            disconnects, and "keep_alives" sends only keep-alives.
        every: Seconds between keep-alives.
    """

    reply: Step
    how: Literal["cut", "reset", "error", "silence", "keep_alives"] = "cut"
    every: float = 1


@frozen
class Slow:
    """A script step that pauses before a reply's final events.

    Args:
        reply: The reply to send.
        seconds: The length of the pause.
    """

    reply: Step
    seconds: float


@frozen
class Raw:
    """A script step that sends an exact response, such as a recorded stream. Nothing is billed.

    Args:
        body: The response body. A sequence is sent as one chunk per item.
        status: The HTTP status.
        headers: The response headers. Defaults to those of an event stream.
    """

    body: bytes | Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(factory=lambda: {"content-type": "text/event-stream"})


def error_for(failure: Failure) -> HttpError:
    """Return the HTTP error that a client should classify as `failure`."""
    status, code = {
        "retryable": (500 if failure.retry_after is None else 429, None),
        "final": (400, None),
        "overflow": (400, "context_length_exceeded"),
        "reasoning": (400, "invalid_encrypted_content"),
        "images": (400, "invalid_image"),
    }[failure.kind]
    headers = {} if failure.retry_after is None else {"retry-after": f"{failure.retry_after:g}"}
    return HttpError(status, failure.message, code, headers)
