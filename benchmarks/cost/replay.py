"""Runs one workload through a real session on Trio's mock clock, and records every request."""

import math
from itertools import count

import trio
import trio.testing
from attrs import evolve, frozen

import harness
from benchmarks.cost.billing import Sent, Trace
from benchmarks.cost.script import SUMMARY_SECONDS, SUMMARY_TOKENS, Move, Polls, Run, Script, filler
from benchmarks.cost.sheets import WINDOW, Sheet
from benchmarks.cost.workload import Workload, WorkloadError
from harness.core.items import content_tokens
from harness.core.policies import GraceWindow
from harness.core.prompts import PREAMBLE
from harness.protocols import Exchange, Item, ModelInfo, Pending, Reply, Request, Store, WakePolicy
from harness.records.text import count_tokens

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


BLOCKING = Loop(harness.Settings(heartbeat=0, keep_warm=False), WholeBatch)
POLLING = evolve(BLOCKING, polls="all")
POLLING_NEWEST = evolve(BLOCKING, polls="newest")
UNREAL = Loop(harness.Settings(heartbeat=600, keep_warm=False), SlidingSecond, caches_summaries=False)
UNREAL_ON_OPENAI = evolve(UNREAL, settings=evolve(UNREAL.settings, compact_at=244_800))
"""Unreal Agent compacts there on every OpenAI model that it lists, and so stays below their price tier."""


def replay(workload: Workload, loop: Loop, sheet: Sheet | None = None, store: Store | None = None) -> Trace:
    """Replay a workload. The price sheet matters only to a loop that refreshes the cache."""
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
    async with agent.open("replay") as session:
        began = trio.current_time()
        await session.send(script.message())
        while (rest := await _rested(session)).approvals or script.upcoming:
            await trio.sleep(script.upcoming.user_wait_s if script.upcoming else 0)
            for call in rest.approvals:
                await session.approve(call.id)
            if not rest.approvals:
                await session.send(script.message())
        seconds, sent = trio.current_time() - began, len(model.requests)
        await trio.sleep(LONG_ENOUGH)
    return Trace(model.requests[:sent], seconds, model.requests[sent:])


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
        self._items: tuple[Item, ...] = ()
        self._entries: list[tuple[int, int]] = []
        """Where in `_items` a request has ended, and its tokens."""

    async def describe(self, settings: harness.Settings) -> ModelInfo:
        return await self._sheet.describe(settings) if self._sheet else ModelInfo(WINDOW)

    async def respond(self, request: Request, exchange: Exchange) -> Reply:
        match request.purpose:
            case "regular":
                move = self._script.move(request.items)
            case "summary":
                move = Move("summary", SUMMARY_SECONDS, SUMMARY_TOKENS)
            case "refresh":
                move = Move("refresh", REFRESH_SECONDS, 0)
        prompt, shared = self._measure(request.items)
        sent = Sent(trio.current_time(), move.purpose, prompt, shared, move.output, move.reasoning)
        if move.purpose == "summary" and not self._loop.caches_summaries:
            # This request has only the removed history, under a different system prompt.
            cut = max(0, prompt - self._fixed - self._loop.settings.keep_tokens)
            sent = evolve(sent, prompt=cut, cacheable=False)
        self.requests.append(sent)
        await trio.sleep(move.seconds)
        usage = harness.Usage(prompt, output=move.output - move.reasoning, reasoning=move.reasoning)
        return Reply(move.content, usage=usage)

    def _measure(self, items: tuple[Item, ...]) -> tuple[int, int]:
        """Return the tokens in the prompt, and in the longest cache entry that it starts with."""
        entries = self._entries
        if self._items and items[0] != self._items[0]:
            del entries[1:]
        while entries and items[: entries[-1][0]] != self._items[: entries[-1][0]]:
            entries.pop()
        shared = entries[-1][1] if entries else 0
        if not entries:
            entries.append((0, self._fixed))
        length, tokens = entries[-1]
        tokens += sum(content_tokens(item.content) for item in items[length:])
        entries.append((len(items), tokens))
        self._items = items
        return tokens, shared
