"""The table of providers, and the wire protocols that they use."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve, field

from harness.llm import chat, dialects, messages, responses
from harness.llm.dialects import Dialect
from harness.llm.prices import Prices
from harness.llm.wire import Decoder, Encoder, Target
from harness.records.classes import frozen
from harness.records.requests import CacheTtl, Refresh


@frozen
class Wire:
    """A wire protocol: its URL path, encoder, decoder, cache refresh policy and fixed headers."""

    path: str
    encoder: type[Encoder[Any]]
    decoder: type[Decoder]
    refresh: Callable[[Target, CacheTtl, Prices | None], Refresh | None] = lambda *_: None
    headers: Mapping[str, str] = field(factory=dict, hash=False)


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
    """The default address. `{A|B}` stands for the first of those environment variables that is set."""
    url_variable: str
    key_variable: str
    listed_as: str | None = None
    """The provider's id in the price list. Without one, the address decides."""
    suffix: str = ""
    """The path to add to a base URL that lacks it, because the provider's SDK takes one without it."""
    key_headers: tuple[str, ...] = ()
    """The headers for the key, if the key is not sent as a bearer token."""
    token_variable: str | None = None
    """The environment variable with a bearer token, used when there is no key."""
    renews_tokens: bool = False
    """Whether a key function returns a bearer token, although fixed keys go in `key_headers`."""
    header_variables: Mapping[str, str] = field(factory=dict, hash=False)
    """Headers, and the environment variable that holds each one's value."""
    headers_variable: str | None = None
    """The environment variable with more headers, as lines of `Name: value`."""
    cache_header: str | None = None
    """The header for the cache key, if any."""
    needs_key: bool = True
    borrows_key: bool = False
    """Whether the variables are another provider's, and so must not go to an address given as an argument."""
    port: int | None = None
    """The default port, if the address may be a bare host name."""
    dialect: Dialect | None = None
    """Without one, the address decides."""
    variants: Mapping[str, Mapping[str, Any]] = field(factory=dict, hash=False)
    """Changes for the models whose names have each pattern. Later ones win."""

    def serving(self, model: str) -> "Provider":
        rows = (row for pattern, row in self.variants.items() if re.search(pattern, model))
        return evolve(self, **{name: value for row in rows for name, value in row.items()})

    def secret_variables(self) -> set[str]:
        every = [self, *(evolve(self, **row) for row in self.variants.values())]
        return {n for p in every for n in (p.key_variable, p.token_variable, p.headers_variable) if n}


_OPENAI_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_REGION = "{AWS_REGION|AWS_DEFAULT_REGION}"

# fmt: off
PROVIDERS: Mapping[str, Provider] = {
    "openai": Provider(
        RESPONSES, "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", "openai",
        header_variables=_OPENAI_HEADERS),
    "anthropic": Provider(
        MESSAGES, "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "anthropic",
        suffix="/v1", key_headers=("x-api-key",), token_variable="ANTHROPIC_AUTH_TOKEN",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS"),
    "openrouter": Provider(
        CHAT, "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "openrouter",
        dialect=dialects.OPENROUTER),
    "fireworks": Provider(
        CHAT, "https://api.fireworks.ai/inference", "FIREWORKS_BASE_URL", "FIREWORKS_API_KEY", "fireworks",
        suffix="/v1", cache_header="x-session-affinity"),
    "gemini": Provider(
        CHAT, "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_BASE_URL", "GEMINI_API_KEY",
        "google", dialect=dialects.GEMINI),
    "azure": Provider(
        RESPONSES, "{AZURE_OPENAI_ENDPOINT}", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "azure",
        suffix="/openai/v1", token_variable="AZURE_OPENAI_AD_TOKEN",
        variants={"claude": {
            "wire": MESSAGES, "base_url": "https://{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com",
            "url_variable": "ANTHROPIC_FOUNDRY_BASE_URL", "key_variable": "ANTHROPIC_FOUNDRY_API_KEY",
            "suffix": "/anthropic/v1", "key_headers": ("x-api-key", "api-key"), "renews_tokens": True}}),
    "bedrock": Provider(
        CHAT, f"https://bedrock-mantle.{_REGION}.api.aws", "AWS_BEDROCK_BASE_URL", "AWS_BEARER_TOKEN_BEDROCK",
        "aws", suffix="/v1",
        variants={
            r"^(global|us|us-gov|eu|apac|au|jp|ca)\.": {
                "base_url": f"https://bedrock-runtime.{_REGION}.amazonaws.com", "suffix": "/openai/v1"},
            r"gpt-\d": {"wire": RESPONSES, "suffix": "/openai/v1"},
            r"claude": {
                "wire": evolve(MESSAGES, headers={"anthropic-version": "2023-06-01"}),
                "suffix": "/anthropic/v1"}}),
    "ollama": Provider(
        CHAT, "http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY",
        suffix="/v1", needs_key=False, port=11434, dialect=dialects.OLLAMA),
    "chat": Provider(
        CHAT, "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY",
        header_variables=_OPENAI_HEADERS, borrows_key=True),
}
# fmt: on

DEFAULT_MODELS = (
    "openai/gpt-6.2-sol",
    "anthropic/claude-sonnet-5-5",
    "openrouter/anthropic/claude-sonnet-5.5",
    "fireworks/accounts/fireworks/models/deepseek-v4p1-flash",
    "gemini/gemini-3.8-flash",
)
"""When no model is chosen, the first of these whose key is set is used."""
