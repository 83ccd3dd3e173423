"""A strict fake of the providers' HTTP APIs. It shares no code with the adapters that it tests.

`refusal` and `flatten` are pure functions of a protocol and a JSON body. `refusal` checks whether a provider
would accept the request. `flatten` lists its blocks; one request extends another if its blocks start with the
other's.
"""

from harness.testing.server.blocks import Block, Wire, flatten, signature
from harness.testing.server.faults import Broken, HttpError, Raw, Refusal, Slow
from harness.testing.server.provider import ProviderServer, Received
from harness.testing.server.replies import progress, thinking
from harness.testing.server.rules import refusal

__all__ = [
    "Block",
    "Broken",
    "HttpError",
    "ProviderServer",
    "Raw",
    "Received",
    "Refusal",
    "Slow",
    "Wire",
    "flatten",
    "progress",
    "refusal",
    "signature",
    "thinking",
]
