"""The providers, one line each, and the protocols that they speak."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import field, frozen

from harness.llm import chat, messages, responses
from harness.llm.prices import Prices
from harness.llm.wire import Decoder, Encoder, Target
from harness.records.requests import CacheTtl, Refresh


@frozen
class Wire:
    path: str
    encoder: type[Encoder[Any]]
    decoder: type[Decoder]
    refresh: Callable[[Target, CacheTtl, Prices | None], Refresh | None] = lambda *_: None
    headers: Mapping[str, str] = field(factory=dict)


RESPONSES = Wire("responses", responses.ResponsesEncoder, responses.ResponsesDecoder, responses.refresh)
MESSAGES = Wire(
    "messages", messages.MessagesEncoder, messages.MessagesDecoder, messages.refresh, messages.HEADERS
)
CHAT = Wire("chat/completions", chat.ChatEncoder, chat.ChatDecoder)


@frozen
class Provider:
    wire: Wire
    base_url: str
    url_variable: str
    key_variable: str
    adds_v1: bool = False
    """Its own SDK takes a base URL without `/v1`."""
    key_header: str | None = None
    """Where the key goes, if it is not a bearer token."""
    token_variable: str | None = None
    """Holds a bearer token, for when there is no key."""
    cache_header: str | None = None
    """Where it wants the cache key."""
    needs_key: bool = True
    port: int | None = None
    """Its address may be a bare host, which then has this port."""


# fmt: off
PROVIDERS: Mapping[str, Provider] = {
    "openai": Provider(RESPONSES, "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": Provider(MESSAGES, "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY",
                          adds_v1=True, key_header="x-api-key", token_variable="ANTHROPIC_AUTH_TOKEN"),
    "openrouter": Provider(CHAT, "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
    "fireworks": Provider(CHAT, "https://api.fireworks.ai/inference", "FIREWORKS_BASE_URL",
                          "FIREWORKS_API_KEY", adds_v1=True, cache_header="x-session-affinity"),
    "ollama": Provider(CHAT, "http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY",
                       adds_v1=True, needs_key=False, port=11434),
    "chat": Provider(CHAT, "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
}
# fmt: on

DEFAULT_MODELS = (
    "openai/gpt-6.2-sol",
    "anthropic/claude-sonnet-5-5",
    "openrouter/anthropic/claude-sonnet-5.5",
    "fireworks/accounts/fireworks/models/deepseek-v4-pro",
)
"""The first whose key is set is used when no model is chosen."""
