"""One session's requests to one model: credentials, corrections of dialect, checks and costs."""

from collections.abc import Awaitable, Callable

import trio
from attrs import evolve

from harness.llm import failures
from harness.llm.dialects import corrected
from harness.llm.endpoint import Endpoint
from harness.llm.prices import Listing, Prices, cost
from harness.llm.rates import deadlines, listed_prices
from harness.llm.transport import Transport
from harness.llm.truncation import Gauge
from harness.llm.wire import MALFORMED, Decoder, Target, count, is_pdf
from harness.protocols import Exchange
from harness.records.requests import Failure, ModelInfo, Reply, Request
from harness.records.settings import Settings
from harness.records.usage import Usage

_WINDOW_FIELDS = (
    ("max_model_len",),  # vLLM
    ("context_length",),  # OpenRouter, Fireworks
    ("context_window",),  # Groq
    ("max_context_length",),  # Mistral
    ("max_input_tokens",),  # Anthropic
    ("meta", "n_ctx"),  # llama.cpp
)


class Connection:
    """One session's view of an `HttpModel`, with its own HTTP client and encoder.

    An attempt is sent again at once in two cases, neither of which is billed: a key function's token was
    refused, or the error says how this host wants the body.
    """

    def __init__(
        self,
        target: Target,
        endpoint: Endpoint,
        nursery: trio.Nursery,
        *,
        prices: Prices | None,
        listing: Callable[[], Awaitable[Listing]],
        describe: Callable[[Settings], Awaitable[ModelInfo]],
    ) -> None:
        self.name = target.name
        self.describe = describe
        self._prices, self._listing, self._endpoint = prices, listing, endpoint
        self._nursery = nursery
        self._encoder = endpoint.provider.wire.encoder(target)
        self._transport = Transport(endpoint, nursery)
        self._needs_prices = prices is None
        self._gauge = Gauge()
        self._loaded_window: int | None = None

    async def respond(self, request: Request, exchange: Exchange) -> Reply | Failure:
        """Send one request, like `HttpModel.respond`."""
        if self._endpoint.missing:
            return Failure("final", f"{self.name} needs {self._endpoint.missing}")
        if problem := self._encoder.objection(request):
            return Failure("final", f"{self.name}: {problem}")
        if self._loaded_window and self._gauge.may_be_cut(request, self._loaded_window):
            return failures.sanitize(_beyond(self._loaded_window), self.name, ())
        may_renew = self._endpoint.key_function is not None
        while True:
            target = self._encoder.target
            outcome, status = await self._attempt(request, exchange)
            if isinstance(outcome, Reply):
                return outcome
            if status == 401 and may_renew:
                may_renew = False
            elif outcome.usage or (dialect := corrected(target.dialect, outcome.message)) == target.dialect:
                return outcome
            else:
                self._encoder = type(self._encoder)(evolve(target, dialect=dialect))

    async def loaded_window(self) -> int | None:
        """Ask Ollama for the window that it runs the model with. It knows only while the model is loaded."""
        entry = await self._entry("../api/ps", "models", "name")
        return count(entry, "context_length") or None

    async def reported_window(self) -> int | None:
        """Ask the server for the model's window. Few say, and each in its own way."""
        if self._loaded_window:
            return self._loaded_window
        entry = await self._entry("models", "data", "id")
        return next(filter(None, (count(entry, *path) for path in _WINDOW_FIELDS)), None)

    async def _entry(self, path: str, listed: str, key: str) -> object:
        """Return this model's entry in the list at `path`, which is relative to the base URL."""
        model, endpoint = self._encoder.target.model.lower(), await self._endpoint.authorized()
        body = await self._transport.get(
            "../" * endpoint.provider.wire.path.count("/") + path, endpoint.headers
        )
        try:
            entries = body[listed]
            # llama.cpp serves its one model under any name.
            if len(entries) == 1 and entries[0].get("owned_by") == "llamacpp":
                return entries[0]
            return next((each for each in entries if each[key].lower() in (model, f"{model}:latest")), None)
        except MALFORMED:
            return None

    async def _attempt(self, request: Request, exchange: Exchange) -> tuple[Reply | Failure, int | None]:
        if (endpoint := self._endpoint).key_function:
            with trio.move_on_after(patience := exchange.settings.silence_timeout) as waiting:
                endpoint = await endpoint.authorized()
            if waiting.cancelled_caught:
                return Failure("retryable", f"{self.name}: the key function took over {patience:g} s"), None
        encoder, provider = self._encoder, endpoint.provider
        parts = (part for item in request.items for part in item.content)
        if not encoder.target.dialect.takes_pdfs and any(map(is_pdf, parts)):
            return Failure("images", f"{self.name} takes no PDFs: send the text, or use another model"), None
        blobs: dict[str, bytes] = {}
        # An interrupted request may use the encoder while this one waits for a blob.
        while missing := encoder.images(request) - blobs.keys():
            blobs |= {sha256: await exchange.blob(sha256) for sha256 in sorted(missing)}
        body, headers = encoder.encode(request, blobs), encoder.headers(request, endpoint.headers)
        if provider.cache_header:
            headers = {provider.cache_header: request.cache_key, **headers}
        decoder = provider.wire.decoder(encoder.target, request, exchange.text)
        outcome, status = await self._transport.post(
            body, headers, decoder, deadlines(encoder.target, exchange.settings), self._fetch_prices
        )
        match outcome:
            case Failure(kind="overflow"):
                outcome = failures.diagnose_output_limit(outcome, encoder.output_limit(request))
            case Failure(kind="final"):
                outcome = failures.diagnose_document(outcome, status, request)
            # A refresh that missed the cache cost full price. Reporting a failure stops further refreshes.
            case Reply(usage=Usage() as usage) if request.purpose == "refresh":
                if usage.cached < usage.prompt // 2:
                    outcome = Failure("final", "the prompt was not cached", billable=True, usage=usage)
            case Reply(usage=usage):
                if cut := await self._truncation(request, decoder, len(body)):
                    outcome = evolve(cut, billable=True, usage=usage)
        if isinstance(outcome, Failure):
            outcome = failures.sanitize(outcome, self.name, endpoint.secrets)
        return evolve(outcome, cost=await self._cost(decoder)), status

    async def _truncation(self, request: Request, decoder: Decoder, size: int) -> Failure | None:
        usage = decoder.usage or Usage()
        if decoder.truncates:
            window = self._loaded_window = await self.loaded_window()
            if window and (usage.total >= window or self._gauge.may_be_cut(request, window)):
                return _beyond(window)
        if words := self._gauge.words_if_cut(request, usage, size):
            problem = f"the server read only {usage.prompt:,} tokens of a prompt of at least {words:,}"
            return Failure("overflow", problem)
        return None

    def _fetch_prices(self) -> None:
        """Load the price list in the background while the reply streams."""
        if self._needs_prices:
            self._needs_prices = False
            self._nursery.start_soon(self._listing)

    async def _cost(self, decoder: Decoder) -> float | None:
        if decoder.cost is not None or (usage := decoder.usage) is None:
            return decoder.cost
        prices = self._prices or listed_prices(self._encoder.target, await self._listing(), usage.prompt)
        return None if prices is None else cost(prices, usage, decoder.hour_writes)


def _beyond(window: int) -> Failure:
    problem = f"the server drops whatever exceeds its window of {window:,} tokens"
    return Failure("overflow", f"{problem}: start it with a larger OLLAMA_CONTEXT_LENGTH")
