"""The table of providers, and the wire protocols that they use."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import field, frozen

from harness.llm import chat, messages, responses
from harness.llm.prices import Prices
from harness.llm.wire import Decoder, Encoder, Target
from harness.records.requests import CacheTtl, Refresh


@frozen
class Wire:
    """A wire protocol: its URL path, encoder, decoder, cache refresh policy and fixed headers."""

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
    """A provider's protocol, default address and environment variables."""

    wire: Wire
    base_url: str
    url_variable: str
    key_variable: str
    adds_v1: bool = False
    """Whether to append `/v1`, because the provider's SDK takes a base URL without it."""
    key_header: str | None = None
    """The header for the key, if the key is not sent as a bearer token."""
    token_variable: str | None = None
    """The environment variable with a bearer token, used when there is no key."""
    cache_header: str | None = None
    """The header for the cache key, if any."""
    needs_key: bool = True
    port: int | None = None
    """The default port, if the address may be a bare host name."""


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
"""When no model is chosen, the first of these whose key is set is used."""
