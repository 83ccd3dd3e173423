"""Creates models by name. Importing this module loads neither httpx nor the price list."""

import json
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import trio
from attrs import evolve

from harness.errors import ConfigError
from harness.llm.dialects import dialect_of
from harness.llm.endpoint import Access, Endpoint, KeyFunction, read_env, resolve_endpoint
from harness.llm.prices import Listing, Prices, look_up
from harness.llm.providers import DEFAULT_MODELS, PROVIDERS
from harness.llm.rates import listed_prices, rates_of
from harness.llm.wire import Encoder, Target
from harness.protocols import Exchange
from harness.records.classes import frozen
from harness.records.requests import Failure, ModelInfo, Reply, Request
from harness.records.settings import Settings
from harness.records.text import JsonObject
from harness.util.exceptions import ungrouped
from harness.util.lazy import collector_paused

if TYPE_CHECKING:
    from harness.llm.connection import Connection

__all__ = ["KEY_VARIABLES", "HttpModel", "Prices", "default_model", "model"]

KEY_VARIABLES = frozenset(name for each in PROVIDERS.values() for name in each.secret_variables())
"""The environment variables that may hold a provider's credentials."""
_RESERVED_FIELDS = ("input", "messages", "instructions", "system", "tools", "stream")


def model(
    name: str,
    *,
    api_key: str | KeyFunction | None = None,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    body: JsonObject | None = None,
    prices: Prices | None = None,
    window: int | None = None,
) -> "HttpModel":
    """Create a model from its name. No request is sent, so a missing key is reported only on first use.

    Args:
        name: `provider/model`, such as `ollama/qwen3`. The providers are `openai`, `anthropic`, `openrouter`,
            `fireworks`, `gemini`, `azure`, `bedrock`, `ollama`, and `chat` for any other Chat Completions
            server.
        api_key: Defaults to the provider's environment variable, such as `OPENAI_API_KEY`. For a token that
            expires, pass a function that returns it. The function is called for each request, and once more
            after a 401. A synchronous function runs in a thread.
        base_url: Defaults to the provider's environment variable, such as `OPENAI_BASE_URL`, and then to its
            public address.
        headers: HTTP headers to add to every request.
        body: Fields to merge into every request body. A value of `None` removes the field.
        prices: Overrides the prices in the bundled price list. A cost that the provider reports still wins.
        window: Overrides the context window, in tokens. At least 1000.

    Returns:
        A model to pass to `Agent`.

    Raises:
        ConfigError: An argument, or an environment variable used in its place, is invalid.
    """
    provider, model_id = _split(name)
    if not isinstance(headers, Mapping | None):
        raise ConfigError("headers must map names to strings")
    if not isinstance(prices, Prices | None):
        raise ConfigError("prices must be a harness.Prices")
    if window is not None and (type(window) is not int or window < 1000):
        raise ConfigError(f"window must be an integer of at least 1000, not {window!r}")
    access = Access(api_key, base_url, dict(headers or {}))
    endpoint = resolve_endpoint(PROVIDERS[provider].serving(model_id), access)
    dialect = endpoint.provider.dialect or dialect_of(endpoint.host)
    return HttpModel(Target(provider, model_id, dialect, _checked(body)), endpoint, prices, window)


def default_model() -> str:
    """Return the default model of the first provider whose key is set.

    Raises:
        ConfigError: No provider's key is set.
    """
    if usable := default_models():
        return usable[0]
    keys = ", ".join(PROVIDERS[_split(name)[0]].key_variable for name in DEFAULT_MODELS)
    raise ConfigError(f"no model is chosen: set one of {keys}, or name a model, such as ollama/qwen3")


def default_models() -> list[str]:
    """Return the default model of each provider whose key is set."""
    providers = {name: PROVIDERS[_split(name)[0]] for name in DEFAULT_MODELS}
    return [name for name, p in providers.items() if read_env(p.key_variable) or read_env(p.token_variable)]


def _split(name: object) -> tuple[str, str]:
    provider, _, model_id = name.strip().partition("/") if isinstance(name, str) else ("", "", "")
    if provider.lower() not in PROVIDERS or not model_id.strip() or not model_id.isprintable():
        raise ConfigError(f"{name!r} is not provider/name, with a provider from {', '.join(PROVIDERS)}")
    return provider.lower(), model_id


def _checked(body: JsonObject | None) -> JsonObject:
    try:
        copy: JsonObject = json.loads(json.dumps({**(body or {})}, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise ConfigError("body must be a JSON-serialisable mapping") from None
    for name in _RESERVED_FIELDS:
        if name in copy:
            raise ConfigError(f"body cannot set {name!r}, which the harness fills in")
    return copy


@cache
def _connection_class() -> "type[Connection]":
    # httpx imports its CLI, and with it click, rich and pygments, unless that import fails.
    command = sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        with collector_paused():
            from harness.llm.connection import Connection
    finally:
        if command is None:
            sys.modules.pop("httpx._main", None)  # Another thread may have been here too.
    return Connection


@frozen
class HttpModel:
    """A `Model` that calls a provider over HTTP. Create one with `harness.model`.

    Attributes:
        prices: The prices passed to `harness.model`, if any.
        window: The context window passed to `harness.model`, if any.
    """

    _target: Target
    _endpoint: Endpoint
    prices: Prices | None = None
    window: int | None = None

    @property
    def name(self) -> str:
        """The model's name, as `provider/model`."""
        return self._target.name

    @property
    def destination(self) -> tuple[str, JsonObject]:
        """The server's scheme, host and port, and the fields that are merged into each request."""
        return self._endpoint.address, self._target.body

    def sibling(self, name: str) -> "HttpModel":
        """Return the model `name`, reusing this model's key, base URL and headers if the provider is the
        same.

        Raises:
            ConfigError: The name is invalid.
        """
        provider, model_id = _split(name)
        if provider != self._target.provider:
            return model(name)
        if model_id == self._target.model:
            return self
        if PROVIDERS[provider].serving(model_id) != self._endpoint.provider:
            access = self._endpoint.access
            return model(name, api_key=access.api_key, base_url=access.base_url, headers=access.headers)
        return HttpModel(evolve(self._target, model=model_id, body={}), self._endpoint)

    def encoder(self) -> Encoder[Any]:
        """Return a new encoder for one session's requests. The encoder does no I/O."""
        return self._endpoint.provider.wire.encoder(self._target)

    async def describe(self, settings: Settings) -> ModelInfo:
        """Return the model's context window, whether its prices are known, and its cache refresh policy."""
        listing = Listing() if self.prices and self.window else await self.listing()
        prices, window = self.prices or listed_prices(self._target, listing), self.window or listing.window
        if not window and self._target.dialect.truncates:
            async with self.connect() as connection:
                window = await connection.loaded_window()
        protocol = self._endpoint.provider.wire.path
        return ModelInfo(
            window=window or ModelInfo().window,
            priced=prices is not None,
            refresh=self._endpoint.provider.wire.refresh(self._target, settings.cache_ttl, prices),
            rates=rates_of(self._target, protocol, prices, listing),
            appends_effort=protocol in ("responses", "messages") and self._target.family.appends_effort,
        )

    async def listing(self) -> Listing:
        """Return the model's entry in the bundled price list, which is empty for an unknown model."""
        endpoint = self._endpoint
        if endpoint.provider.listed_as:
            return await look_up(self._target.model, provider=endpoint.provider.listed_as)
        if endpoint.is_local or self._target.dialect.truncates:
            return Listing()
        return await look_up(self._target.model, url=endpoint.url)

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Send one request on a new connection, without retrying.

        Provider and network errors are returned as a `Failure`. Cancellation closes the connection, but the
        provider may still bill the request.
        """
        async with self.connect() as connection:
            return await connection.respond(request, exchange)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Connection"]:
        """Yield a model for one session, which reuses its HTTP connection and its encoded history."""
        with ungrouped():
            async with trio.open_nursery() as nursery:
                yield _connection_class()(
                    self._target,
                    self._endpoint,
                    nursery,
                    prices=self.prices,
                    listing=self.listing,
                    describe=self.describe,
                )
                nursery.cancel_scope.cancel()
