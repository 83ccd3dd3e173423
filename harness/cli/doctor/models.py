"""Checks one model with a handful of requests, sent as a session sends them but never retried."""

import math
import secrets
from collections.abc import Callable

from attrs import define, evolve, field

from harness.cli.doctor.findings import Finding
from harness.core import prompts
from harness.core.items import replayable
from harness.llm.catalogue import HttpModel
from harness.llm.connection import Connection
from harness.llm.prices import cost
from harness.records.classes import frozen
from harness.records.content import Opaque, Text, ToolCall, text_of
from harness.records.requests import (
    AssistantItem,
    Failure,
    ModelInfo,
    Reply,
    Request,
    ResultItem,
    ToolSpec,
    UserItem,
)
from harness.records.settings import Settings
from harness.records.usage import Usage

MAX_OUTPUT = 2000
PROBE_WORDS = 9000
"""Beyond the windows of 2,048 to 8,192 tokens that local servers default to."""
WEATHER = ToolSpec(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_FILLER = "the cat sat on the mat and the dog ran "
"""Ten words, each one token in any common vocabulary."""
_REMEDIES = {
    "needs a": "set that variable",
    "HTTP 401": "check the key",
    "HTTP 402": "add credit to the account",
    "HTTP 403": "check that the key may use this model",
    "HTTP 404": "check the model's name and the base URL",
    "HTTP 429": "check the account's credit and rate limits",
    "HTTP 5": "try again later, or read the server's log",
    "CERTIFICATE": "set SSL_CERT_FILE to your company's certificate authority",
    "cannot reach": "check the base URL, that the server is running, and HTTPS_PROXY",
}


@frozen
class _Exchange:
    settings: Settings

    def text(self, delta: str) -> None:
        pass

    async def blob(self, sha256: str) -> bytes:
        raise LookupError(sha256)


@define
class ModelChecks:
    model: HttpModel
    connection: Connection
    settings: Settings
    report: Callable[[Finding], None]
    usage: Usage = field(factory=Usage)
    _billed: list[tuple[Usage, float | None]] = field(factory=list)
    _key: str = field(factory=lambda: f"doctor-{secrets.token_hex(6)}")

    @property
    def cost(self) -> float | None:
        costs = [each for _, each in self._billed if each is not None]
        return sum(costs) if len(costs) == len(self._billed) else None

    async def run(self) -> None:
        asked = self._request("What is the weather in Oslo? Use the get_weather tool.", tools=(WEATHER,))
        if isinstance(reply := await self._ask(asked), Failure):
            return self._failed("connection", reply, "check the model's name, the base URL and --body")
        self.report(Finding("connection", "ok", "the model answered"))
        await self._check_tools(asked, reply)
        info = await self.model.describe(self.settings)
        if reply.usage and reply.usage.prompt:
            await self._check_cache(info)
        else:
            remedy = "make the server report usage: budgets, and noticing a cut prompt, depend on it"
            self.report(
                Finding("usage", "warning", "no token counts came, so the cache is unchecked", remedy)
            )
        await self._check_window(info)
        return await self._check_price()

    async def _check_tools(self, asked: Request, reply: Reply) -> None:
        calls = [part for part in reply.content if isinstance(part, ToolCall)]
        if reply.stop != "end" or not any(c.name == WEATHER.name and "Oslo" in c.arguments for c in calls):
            said = " ".join([text_of(reply.content), *(f"{c.name}({c.arguments})" for c in calls)]).strip()
            remedy = "use a model trained for tools, and turn on the server's parser for calls"
            return self.report(
                Finding("tool call", "failed", f"no valid call; it said {said!r:.200}", remedy)
            )
        self.report(Finding("tool call", "ok", "the model called a tool"))

        named = [
            evolve(part, wire_id=part.wire_id or f"call_{n}") if isinstance(part, ToolCall) else part
            for n, part in enumerate(reply.content)
        ]
        made = replayable(tuple(named)) or AssistantItem(())
        late = prompts.late_result("c1", WEATHER.name, "completed", (Text("Hail, 17 degrees."),))
        waiting = (Text(prompts.placeholder("c1", needs_approval=False)),)
        rest = [ResultItem(part.wire_id, waiting) for part in made.content if isinstance(part, ToolCall)]
        answer = await self._ask(evolve(asked, items=(*asked.items, made, *rest, UserItem(late))))
        if not any(isinstance(part, Opaque) for part in made.content):
            self.report(Finding("reasoning", "skipped", "the reply had no reasoning to send back"))
        elif isinstance(answer, Reply):
            self.report(Finding("reasoning", "ok", "its reasoning was accepted back"))
        elif answer.kind == "reasoning":
            self._failed("reasoning", answer, "use a route that passes reasoning unchanged, to one account")
            plain = AssistantItem(tuple(part for part in made.content if not isinstance(part, Opaque)))
            answer = await self._ask(evolve(asked, items=(*asked.items, plain, *rest, UserItem(late))))
        if isinstance(answer, Failure):
            return self._failed("late result", answer, "the server must allow a message after a result")
        if any(word in (text := text_of(answer.content)).lower() for word in ("hail", "17")):
            return self.report(Finding("late result", "ok", "the model used a result that came late"))
        remedy = "use a stronger model"
        return self.report(Finding("late result", "warning", f"not used; it said {text!r:.200}", remedy))

    async def _check_cache(self, info: ModelInfo) -> None:
        words = (info.refresh.min_tokens if info.refresh else 1024) + 200
        first = self._request("Reply with the word yes.", instructions=f"{self._key} {_filler(words)}")
        more = AssistantItem((Text("yes"),)), UserItem((Text("Again."),))
        second = evolve(first, items=(*first.items, *more))
        for request in first, second:
            if isinstance(reply := await self._ask(request), Failure):
                return self._failed("cache", reply, "see the other findings")
            usage = reply.usage or Usage()
        counts = f"{usage.cached:,} of {usage.prompt:,} tokens of a repeated prompt were cached"
        if usage.cached < usage.prompt // 2:
            remedy = (
                "turn on prefix caching, or use a route that passes cache markers and stays on one server"
            )
            # Other hosts promise no hit, or do not report one.
            self.report(Finding("cache", "failed" if info.refresh else "warning", counts, remedy))
            return self.report(Finding("refresh", "skipped", "nothing was cached"))
        self.report(Finding("cache", "ok", counts))
        if not info.refresh:
            return self.report(Finding("refresh", "skipped", "this model has no way to keep a cache warm"))
        if isinstance(refreshed := await self._ask(evolve(second, purpose="refresh")), Failure):
            return self._failed("refresh", refreshed, "set keep_warm=false for this route")
        return self.report(Finding("refresh", "ok", "a request without output kept the cache warm"))

    async def _check_window(self, info: ModelInfo) -> None:
        assumed = f"sessions assume {info.window:,}"
        if real := await self.connection.reported_window():
            detail = f"the server has {real:,} tokens, and {assumed}"
            fits = real >= 0.85 * info.window  # Some servers state only the part for input.
            remedy = "" if fits else f"give --context-window {real}, or window={real} in Python"
            return self.report(Finding("window", "ok" if fits else "warning", detail, remedy))
        words = min(PROBE_WORDS, info.window * 3 // 4) // 10 * 10
        first, last = UserItem((Text(_filler(words)),)), self._request("Reply with the word yes.")
        reply = await self._ask(evolve(last, items=(first, AssistantItem((Text("ok"),)), *last.items)))
        remedy = "give the server a larger context, or give its real one with --context-window"
        if isinstance(reply, Failure):
            message = f"a prompt of {words:,} tokens failed, and {assumed}: {reply.message}"
            return self._failed("window", evolve(reply, message=message), remedy)
        if reply.usage and 0 < reply.usage.prompt < 0.9 * words:
            detail = f"the server read only {reply.usage.prompt:,} of {words:,} tokens, and {assumed}"
            return self.report(Finding("window", "failed", detail, remedy))
        detail = f"a prompt of {words:,} tokens was accepted; the server states no limit, and {assumed}"
        return self.report(Finding("window", "ok", detail))

    async def _check_price(self) -> None:
        listing = await self.model.listing()
        ours = sum(cost(p, usage) for usage, _ in self._billed if (p := listing.prices(usage.prompt)))
        if not listing.prices():
            reported = "the provider's reported cost is used" if self.cost else "costs are unknown"
            remedy = "for max_cost, pass prices= to harness.model"
            self.report(
                Finding("price", "skipped", f"the model is not in the price list, so {reported}", remedy)
            )
        elif self.cost is None or math.isclose(ours, self.cost, rel_tol=0.02):
            self.report(Finding("price", "ok", f"${ours:.4f} at listed prices, and no reported cost differs"))
        else:
            detail = f"the provider charged ${self.cost:.4f}, where listed prices give ${ours:.4f}"
            self.report(Finding("price", "warning", detail, "upgrade genai-prices, or pass prices="))

    def _request(self, text: str, *, instructions: str = "", tools: tuple[ToolSpec, ...] = ()) -> Request:
        items, effort = (UserItem((Text(text),)),), self.settings.effort
        limit = MAX_OUTPUT if tools else 64  # Without tools, only the counts matter.
        return Request(self.model.name, instructions, tools, items, self._key, "regular", effort, limit)

    async def _ask(self, request: Request) -> Reply | Failure:
        outcome = await self.connection.respond(request, _Exchange(self.settings))
        if outcome.usage or isinstance(outcome, Reply):
            self._billed.append((usage := outcome.usage or Usage(), outcome.cost))
            self.usage += usage
        return outcome

    def _failed(self, check: str, failure: Failure, otherwise: str) -> None:
        remedy = next((text for words, text in _REMEDIES.items() if words in failure.message), otherwise)
        self.report(Finding(check, "failed", failure.message, remedy))


def _filler(words: int) -> str:
    return _FILLER * (words // 10)
