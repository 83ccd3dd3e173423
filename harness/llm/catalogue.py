"""Creates models by name. Importing this module loads neither httpx nor the price list."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import trio
from attrs import evolve, frozen

from harness.errors import ConfigError
from harness.llm import failures
from harness.llm.endpoint import Endpoint, read_env, resolve_endpoint
from harness.llm.prices import Listing, Prices, cost, look_up
from harness.llm.providers import DEFAULT_MODELS, PROVIDERS
from harness.llm.wire import Decoder, Encoder, Target
from harness.protocols import Exchange
from harness.records.requests import Failure, ModelInfo, Reply, Request
from harness.records.settings import Settings
from harness.records.text import JsonObject
from harness.records.usage import Usage
from harness.util.exceptions import ungrouped

__all__ = ["KEY_VARIABLES", "HttpModel", "Prices", "default_model", "model"]

KEY_VARIABLES = frozenset(
    name for each in PROVIDERS.values() for name in (each.key_variable, each.token_variable) if name
)
"""The environment variables that may hold a provider's credentials."""
_RESERVED_FIELDS = ("input", "messages", "instructions", "system", "tools", "stream")


def model(
    name: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    body: JsonObject | None = None,
    prices: Prices | None = None,
    window: int | None = None,
) -> "HttpModel":
    """Create a model from its name. No request is sent, so a missing key is reported only on first use.

    Args:
        name: `provider/model`, such as `ollama/qwen3`. The providers are `openai`, `anthropic`, `openrouter`,
            `fireworks`, `ollama`, and `chat` for any other Chat Completions server.
        api_key: Defaults to the provider's environment variable, such as `OPENAI_API_KEY`.
        base_url: Defaults to the provider's environment variable, such as `OPENAI_BASE_URL`, and then to its
            public address.
        headers: HTTP headers to add to every request.
        body: Fields to merge into every request body. A value of `None` removes the field.
        prices: Overrides the prices in the bundled price list.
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
    endpoint = resolve_endpoint(PROVIDERS[provider], api_key, base_url, headers or {})
    return HttpModel(Target(provider, model_id, endpoint.host, _checked(body)), endpoint, prices, window)


def default_model() -> str:
    """Return the default model of the first provider whose key is set.

    Raises:
        ConfigError: No provider's key is set.
    """
    providers = {name: PROVIDERS[_split(name)[0]] for name in DEFAULT_MODELS}
    for name, provider in providers.items():
        if read_env(provider.key_variable) or read_env(provider.token_variable):
            return name
    keys = ", ".join(provider.key_variable for provider in providers.values())
    raise ConfigError(f"no model is chosen: set one of {keys}, or name a model, such as ollama/qwen3")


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
        return HttpModel(evolve(self._target, model=model_id, body={}), self._endpoint)

    def encoder(self) -> Encoder[Any]:
        """Return a new encoder for one session's requests. The encoder does no I/O."""
        return PROVIDERS[self._target.provider].wire.encoder(self._target)

    async def describe(self, settings: Settings) -> ModelInfo:
        """Return the model's context window, whether its prices are known, and its cache refresh policy."""
        overridden = self.prices and self.window
        listing = Listing() if overridden else await _find_listing(self._target, self._endpoint)
        prices = self.prices or listing.prices()
        return ModelInfo(
            window=self.window or listing.window or ModelInfo().window,
            priced=prices is not None,
            refresh=PROVIDERS[self._target.provider].wire.refresh(self._target, settings.cache_ttl, prices),
        )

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
                yield Connection(self, self._target, self._endpoint, nursery)
                nursery.cancel_scope.cancel()


async def _find_listing(target: Target, endpoint: Endpoint) -> Listing:
    match target.provider:
        case "ollama":
            return Listing()
        case "chat" if endpoint.is_local:
            return Listing()
        case "chat":
            return await look_up(target.model, url=endpoint.url)
        case provider:
            return await look_up(target.model, provider=provider)


class Connection:
    """One session's view of an `HttpModel`, with its own HTTP client and encoder."""

    def __init__(self, model: HttpModel, target: Target, endpoint: Endpoint, nursery: trio.Nursery) -> None:
        from harness.llm.transport import Transport

        self.name = model.name
        self.describe = model.describe
        self._prices, self._target, self._endpoint = model.prices, target, endpoint
        self._nursery = nursery
        self._encoder = model.encoder()
        self._transport = Transport(endpoint, nursery)
        self._needs_prices = model.prices is None

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Send one request, like `HttpModel.respond`."""
        provider, endpoint = PROVIDERS[self._target.provider], self._endpoint
        if endpoint.missing_key:
            return Failure("final", f"{self.name} needs a key: set {endpoint.missing_key}")
        blobs: dict[str, bytes] = {}
        # An interrupted request may use the encoder while this one waits for a blob.
        while missing := self._encoder.images(request) - blobs.keys():
            blobs |= {sha256: await exchange.blob(sha256) for sha256 in sorted(missing)}
        body, headers = self._encoder.encode(request, blobs), endpoint.headers
        if provider.cache_header:
            headers = {provider.cache_header: request.cache_key, **headers}
        decoder = provider.wire.decoder(self.name, request, exchange.text)
        outcome = await self._transport.post(body, headers, decoder, exchange.settings, self._fetch_prices)
        match outcome:
            case Failure(kind="overflow"):
                outcome = failures.diagnose_output_limit(outcome, self._encoder.output_limit(request))
            # A refresh that missed the cache cost full price. Reporting a failure stops further refreshes.
            case Reply(usage=Usage() as usage) if request.purpose == "refresh":
                if usage.cached < usage.prompt // 2:
                    outcome = Failure("final", "the prompt was not cached", billable=True, usage=usage)
        if isinstance(outcome, Failure):
            outcome = failures.sanitize(outcome, self.name, endpoint.secrets)
        return evolve(outcome, cost=await self._cost(decoder))

    def _fetch_prices(self) -> None:
        """Load the price list in the background while the reply streams."""
        if self._needs_prices:
            self._needs_prices = False
            self._nursery.start_soon(_find_listing, self._target, self._endpoint)

    async def _cost(self, decoder: Decoder) -> float | None:
        if (usage := decoder.usage) is None:
            return None
        prices = self._prices or (await _find_listing(self._target, self._endpoint)).prices(usage.prompt)
        return None if prices is None else cost(prices, usage, decoder.hour_writes)
