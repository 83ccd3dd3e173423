"""A strict stand-in for the providers, which shares no code with the adapters that it judges.

`refusal` and `flatten` are pure functions of a protocol and a JSON body: the first says whether a provider
would take the request, and one request extends another if its blocks start with the other's.
"""

from harness.testing.server.answers import thinking
from harness.testing.server.blocks import Block, Wire, flatten, signature
from harness.testing.server.faults import Broken, HttpError, Raw, Slow
from harness.testing.server.provider import ProviderServer, Received
from harness.testing.server.rules import Refusal, refusal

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
    "refusal",
    "signature",
    "thinking",
]
