"""Models by name. Importing this loads neither httpx nor the price list."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import trio
from attrs import evolve, frozen

from harness.errors import ConfigError
from harness.llm import failures
from harness.llm.endpoint import Endpoint, locate, variable
from harness.llm.prices import Listing, Prices, cost, look_up
from harness.llm.providers import DEFAULT_MODELS, PROVIDERS, Provider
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
_OUR_FIELDS = ("input", "messages", "instructions", "system", "tools", "stream")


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
    """The model `provider/name`. What is not given comes from the provider's usual variables.

    `headers` and `body` are merged into every request; a `None` in `body` removes a field.
    """
    provider, model_id = _split(name)
    if not isinstance(headers, Mapping | None):
        raise ConfigError("headers must map names to text")
    if not isinstance(prices, Prices | None):
        raise ConfigError("prices must be a harness.Prices")
    if window is not None and (type(window) is not int or window < 1000):
        raise ConfigError(f"window must be a whole number from 1000 up, not {window!r}")
    endpoint = locate(PROVIDERS[provider], api_key, base_url, headers or {})
    return HttpModel(Target(provider, model_id, endpoint.host, _checked(body)), endpoint, prices, window)


def default_model() -> str:
    """The name of a model whose key is set."""
    providers = {name: PROVIDERS[_split(name)[0]] for name in DEFAULT_MODELS}
    for name, provider in providers.items():
        if variable(provider.key_variable) or variable(provider.token_variable):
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
        raise ConfigError("body must be a mapping that JSON can hold") from None
    for name in _OUR_FIELDS:
        if name in copy:
            raise ConfigError(f"body cannot set {name!r}, which the harness fills in")
    return copy


@frozen
class HttpModel:
    """A model behind one of the wire protocols. Make one with `model`."""

    _target: Target
    _endpoint: Endpoint
    prices: Prices | None = None
    window: int | None = None

    @property
    def name(self) -> str:
        return self._target.name

    @property
    def _provider(self) -> Provider:
        return PROVIDERS[self._target.provider]

    def sibling(self, name: str) -> "HttpModel":
        """Another model. One of the same provider keeps the key, the base URL and the headers."""
        provider, model_id = _split(name)
        if provider != self._target.provider:
            return model(name)
        if model_id == self._target.model:
            return self
        return HttpModel(evolve(self._target, model=model_id, body={}), self._endpoint)

    def encoder(self) -> Encoder[Any]:
        """A pure encoder for one session's requests."""
        return self._provider.wire.encoder(self._target)

    async def describe(self, settings: Settings) -> ModelInfo:
        listing = Listing() if self.prices and self.window else await self._listing()
        prices = self.prices or listing.prices()
        return ModelInfo(
            window=self.window or listing.window or ModelInfo().window,
            priced=prices is not None,
            refresh=self._provider.wire.refresh(self._target, settings.cache_ttl, prices),
        )

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        async with self.connect() as connection:
            return await connection.respond(request, exchange)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Connection"]:
        with ungrouped():
            async with trio.open_nursery() as nursery:
                yield Connection(self, nursery)
                nursery.cancel_scope.cancel()

    async def _listing(self) -> Listing:
        match self._target.provider:
            case "ollama":
                return Listing()
            case "chat" if self._endpoint.is_local:
                return Listing()
            case "chat":
                return await look_up(self._target.model, url=self._endpoint.url)
            case provider:
                return await look_up(self._target.model, provider=provider)


class Connection:
    """A model as one session uses it: with its own client, and what it has encoded so far."""

    def __init__(self, model: HttpModel, nursery: trio.Nursery) -> None:
        from harness.llm.transport import Transport

        self.name = model.name
        self.describe = model.describe
        self._model = model
        self._nursery = nursery
        self._encoder = model.encoder()
        self._transport = Transport(model._endpoint, nursery)
        self._needs_prices = model.prices is None

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        provider, endpoint = self._model._provider, self._model._endpoint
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
                outcome = failures.blame_output_limit(outcome, self._encoder.output_limit(request))
            # It has cost what a miss costs, and a failed refresh is the last.
            case Reply(usage=Usage() as usage) if request.purpose == "refresh":
                if usage.cached < usage.prompt // 2:
                    outcome = Failure("final", "the prompt was not cached", billable=True, usage=usage)
        if isinstance(outcome, Failure):
            outcome = failures.presentable(outcome, self.name, endpoint.secrets)
        return evolve(outcome, cost=await self._cost(decoder))

    def _fetch_prices(self) -> None:
        """The list loads while the model writes."""
        if self._needs_prices:
            self._needs_prices = False
            self._nursery.start_soon(self._model._listing)

    async def _cost(self, decoder: Decoder) -> float | None:
        if (usage := decoder.usage) is None:
            return None
        prices = self._model.prices or (await self._model._listing()).prices(usage.prompt)
        return None if prices is None else cost(prices, usage, decoder.hour_writes)
