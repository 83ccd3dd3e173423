"""Helpers for the wire protocol tests."""

from attrs import define, evolve, field

from harness.llm.catalogue import Prices, model
from harness.records.content import Text, ToolCall
from harness.records.requests import AssistantItem, Request, ResultItem, ToolSpec, UserItem
from harness.records.settings import Settings

MODELS = {"responses": "openai/gpt-6.2-sol", "messages": "anthropic/claude-sonnet-5-5", "chat": "chat/tiny"}
PRICES = Prices(input=2, output=10, cached=0.1, cache_write=2.5)
WEATHER = ToolSpec("weather", "Look it up.", {"type": "object", "properties": {"city": {"type": "string"}}})
LONG = "Be brief. " * 500
"""Text that is long enough to be cached."""


@define
class Exchange:
    settings: Settings = field(factory=Settings)
    blobs: dict = field(factory=dict)
    shown: list = field(factory=list)

    def text(self, delta):
        self.shown.append(delta)

    async def blob(self, sha256):
        return self.blobs[sha256]


def user(text):
    return UserItem((Text(text),))


def weather(city="Oslo", wire_id=""):
    return ToolCall("weather", f'{{"city":"{city}"}}', wire_id)


def request(*items, **changes):
    return evolve(Request("", "Be brief.", (WEATHER,), items or (user("Hi"),), "key-1"), **changes)


def answered(asked, reply):
    """The next request: `reply`, then a result for each of its calls, or else a message."""
    results = [ResultItem(p.wire_id, (Text("Rain"),)) for p in reply.content if isinstance(p, ToolCall)]
    return evolve(asked, items=(*asked.items, AssistantItem(reply.content), *(results or [user("Go on")])))


def client(server, name, **options):
    """Return a model with explicit prices and window. It starts no thread, so the mock clock works."""
    options = {"prices": PRICES, "window": 200_000, **options}
    return model(MODELS.get(name, name), base_url=server.url, **options)


async def ask(server, name, asked=None, exchange=None, **options):
    return await client(server, name, **options).respond(asked or request(), exchange or Exchange())
