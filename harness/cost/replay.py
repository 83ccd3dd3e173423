"""Runs one workload through a real session on Trio's mock clock, and records every request."""

import math
from contextlib import AsyncExitStack
from itertools import count
from typing import Literal

import trio
import trio.testing
from attrs import evolve, frozen

import harness
from harness.core.items import content_tokens
from harness.core.policies import GraceWindow
from harness.core.prompts import PREAMBLE
from harness.cost.billing import Cache, Sent, Trace
from harness.cost.script import SUMMARY_SECONDS, SUMMARY_TOKENS, Move, Polls, Run, Script, filler
from harness.cost.sheets import WINDOW, Sheet
from harness.cost.workload import Workload, WorkloadError
from harness.protocols import (
    Exchange,
    Item,
    ModelInfo,
    Opaque,
    Pending,
    Reply,
    Request,
    Store,
    ToolSpec,
    WakePolicy,
)
from harness.records.text import count_tokens, dumps

REFRESH_SECONDS = 1.0
LONG_ENOUGH = 30 * 24 * 3600
"""Long enough for a session to send every refresh that it ever would."""


class WholeBatch:
    def wake_at(self, pending: Pending, settings: harness.Settings) -> float:
        return math.inf


class SlidingSecond:
    """Unreal Agent's wake policy: each result that leaves siblings running opens a 1 s window."""

    def __init__(self) -> None:
        self._seen = (0.0, 0)
        self._closes = 0.0

    def wake_at(self, pending: Pending, settings: harness.Settings) -> float:
        if self._seen != (pending.since, pending.results):
            self._seen, self._closes = (pending.since, pending.results), round(trio.current_time() + 1, 3)
        return self._closes if pending.batch_running else pending.since


@frozen
class Loop:
    """The parts of a policy that decide which requests are sent."""

    settings: harness.Settings
    wake: type[WakePolicy] = GraceWindow
    polls: Polls = None
    caches_summaries: bool = True
    ending: Literal["closed at the end", "closed at each rest", "never closed"] = "closed at the end"
    window: int = WINDOW
    """Where a replay has a price sheet, that sheet's window counts instead."""


_PLAIN = harness.Settings.preset("full", heartbeat=0, keep_warm=False, cache_ttl="5m")
BLOCKING = Loop(_PLAIN, WholeBatch)
COMPACTING = Loop(evolve(_PLAIN, compact_at=250_000), WholeBatch)
POLLING = evolve(BLOCKING, polls="all")
POLLING_NEWEST = evolve(BLOCKING, polls="newest")
UNREAL = Loop(evolve(_PLAIN, heartbeat=600), SlidingSecond, caches_summaries=False)


def replay(workload: Workload, loop: Loop, sheet: Sheet | None = None, store: Store | None = None) -> Trace:
    """Replay a workload. Only a loop that refreshes the cache or evicts early needs a price sheet."""
    clock = trio.testing.MockClock(autojump_threshold=0)
    return trio.run(_replay, workload, loop, sheet, store or harness.MemoryStore(), clock=clock)


async def _replay(workload: Workload, loop: Loop, sheet: Sheet | None, store: Store) -> Trace:
    script = Script(workload, polls=loop.polls)
    model = _Provider(workload, loop, sheet, script)
    agent = harness.Agent(
        model,
        instructions=filler(workload.prompt_tokens),
        tools=[Run(workload, polls=bool(loop.polls))],
        store=store,
        settings=loop.settings,
        wake_policy=loop.wake(),
        sources=_Sources(),
    )
    await trio.sleep(1)  # To a session, the time 0 would mean "never".
    began = trio.current_time()
    rest: harness.Result | None = None
    async with AsyncExitStack() as held:
        session: harness.Session | None = None
        while rest is None or rest.approvals or script.upcoming:
            await trio.sleep(script.upcoming.user_wait_s if rest and script.upcoming else 0)
            session = session or await held.enter_async_context(agent.open("replay", resume=False))
            for call in rest.approvals if rest else ():
                await session.approve(call.id)
            if not (rest and rest.approvals):
                await session.send(script.message())
            rest = await _rested(session)
            if loop.ending == "closed at each rest":
                await held.aclose()
                session = None
        seconds = trio.current_time() - began
        await trio.sleep(LONG_ENOUGH if loop.ending == "never closed" else 0)
    return Trace(model.requests, seconds)


async def _rested(session: harness.Session) -> harness.Result:
    rest = await session.wait()
    if rest.status == "limit_reached":
        raise WorkloadError("a budget stopped it, so its bill would be for part of the work")
    return rest


class _Sources:
    def __init__(self) -> None:
        self._ids = count()

    def now(self) -> float:
        return trio.current_time()

    def new_id(self) -> str:
        return f"id{next(self._ids)}"

    def random(self) -> float:
        return 0.5


class _Provider:
    """Measures each request on arrival, so that interrupted requests are billed too."""

    name = "scripted"

    def __init__(self, workload: Workload, loop: Loop, sheet: Sheet | None, script: Script) -> None:
        self.requests: list[Sent] = []
        self._loop, self._sheet, self._script = loop, sheet, script
        # A loop that blocks has no need to explain background calls.
        self._fixed = workload.prompt_tokens + (0 if loop.wake is WholeBatch else count_tokens(PREAMBLE))
        self._cache = Cache(sheet) if sheet else None
        self._tools: tuple[ToolSpec, ...] = ()
        self._items: tuple[Item, ...] = ()
        self._entries: list[tuple[int, int]] = []
        """Where in `_items` a request has ended, and its tokens."""

    async def describe(self, settings: harness.Settings) -> ModelInfo:
        return await self._sheet.describe(settings) if self._sheet else ModelInfo(self._loop.window)

    async def respond(self, request: Request, exchange: Exchange) -> Reply:
        step = self._script.taken
        match request.purpose:
            case "regular":
                move = self._script.move(request.items)
            case "summary":
                move = Move("summary", SUMMARY_SECONDS, SUMMARY_TOKENS)
            case "refresh":
                move = Move("refresh", REFRESH_SECONDS, 0)
        prompt, shared = self._measure(request)
        sent = Sent(
            trio.current_time(),
            move.purpose,
            prompt,
            shared,
            move.output,
            move.reasoning,
            cacheable=request.cache_ttl != "off",
            hour=request.cache_ttl == "1h",
            cache_up_to=None if request.cache_items else self._entries[0][1],
            step=step,
        )
        if move.purpose == "summary" and not self._loop.caches_summaries:
            # This request has only the removed history, under a different system prompt.
            cut = max(0, prompt - self._fixed - self._loop.settings.keep_tokens)
            sent = evolve(sent, prompt=cut, cacheable=False)
        self.requests.append(sent)
        cached, written = self._cache.serve(sent) if self._cache else (0, 0)
        await trio.sleep(move.seconds)
        said = move.output - move.reasoning
        usage = harness.Usage(prompt - cached - written, cached, written, said, move.reasoning)
        return Reply(move.content, usage=usage)

    def _measure(self, request: Request) -> tuple[int, int]:
        """Return the tokens in the prompt, and in the longest cache entry that it starts with.

        Older entries than the last two have expired, or lie further back than a provider looks. New tools
        leave no entry at all, since tools come first in a prompt.
        """
        items, entries = request.items, self._entries
        if request.tools != self._tools:
            entries.clear()
        while entries and items[: entries[-1][0]] != self._items[: entries[-1][0]]:
            entries.pop()
        shared = entries[-1][1] if entries else 0
        if not entries:
            added = [[tool.name, tool.description, tool.parameters] for tool in request.tools[1:]]
            entries.append((0, self._fixed + sum(count_tokens(dumps(each).decode()) for each in added)))
        length, tokens = entries[-1]
        tokens += sum(map(_tokens, items[length:]))
        if len(items) > length:
            entries[1:] = [*entries[1:][-1:], (len(items), tokens)]
        self._items, self._tools = items, request.tools
        return tokens, shared


def _tokens(item: Item) -> int:
    thought = (part.data["tokens"] for part in item.content if isinstance(part, Opaque))
    return content_tokens(item.content) + sum(each for each in thought if isinstance(each, int))
