"""Removes old context when that is cheaper than reading it again on every turn.

Rent is what the session has paid to reread tokens that could have gone. Nobody knows how long a session will
last, so an eviction waits until the rent has reached its price. A short session never pays for one, and a
long one evicts in batches. Changing the prefix is free while the cache is cold.

There are two stages. Masking replaces old results with one line each, and needs no request. A summary
replaces whole turns.
"""

from collections.abc import Iterator

from harness.core import cache, prompts, recall
from harness.core.items import content_tokens
from harness.core.state import State
from harness.core.step import StepBuilder
from harness.records.classes import frozen
from harness.records.content import ToolCall
from harness.records.log import Masking
from harness.records.requests import AssistantItem, Item, ResultItem, UserItem

SKILL_TOOL = "SkillUse"
STUB_TOKENS, SMALLEST_MASKED = 30, 150
SMALLEST_BATCH, SMALLEST_COLD_BATCH = 10_000, 2_000
SUMMARY_TOKENS = 3_000
"""A typical summary, with the reasoning behind it."""
SUMMARY_MARGIN = 1.5
"""A summary must pay this many times over, since the model will have to recall some of what it leaves out."""
SMALLEST_HISTORY = 20_000
COLD_PAYBACK_TURNS = 10


@frozen
class _Entry:
    """An item that the model has read."""

    index: int
    item: Item
    tokens: int
    age: int
    """How many replies have followed it."""


def is_on(step: StepBuilder) -> bool:
    settings = step.config.settings
    return settings.evict_early and settings.compact_at is None


def summary_pays(step: StepBuilder) -> bool:
    state, context, keep = step.state, step.state.context, step.config.settings.keep_tokens
    history = context.tokens - context.fixed_tokens
    if not is_on(step) or history < max(SMALLEST_HISTORY, 4 * keep):
        return False
    since = state.turn.answered - state.compaction.turn_of_summary
    newer, kept_age, removable, rent = 0.0, 0, 0.0, 0.0
    for entry in reversed(list(_entries(state))):
        tokens = entry.tokens * context.scale
        if (newer := newer + tokens) <= keep:
            kept_age = entry.age
        elif not prompts.is_from_user(entry.item) and entry.index:
            removable += tokens
            rent += tokens * max(0, min(since, entry.age - kept_age))
    rates = cache.rates(step)
    writing = rates.output * SUMMARY_TOKENS
    price = rates.read * context.tokens + writing + _price_of_rewrite(step, history - removable)
    if rent * rates.read >= SUMMARY_MARGIN * price:
        return True
    if not (since > 0 and cache.is_cold(step)):
        return False
    # The summary request reads everything at the full price, but what it removes is never written again.
    gain = removable - sum(entry.tokens for _, entry in _maskable(step)) - SUMMARY_TOKENS
    return gain * (rates.write + rates.read * COLD_PAYBACK_TURNS) > rates.input * context.tokens + writing


def mask_if_it_pays(step: StepBuilder) -> None:
    state, context, cold = step.state, step.state.context, cache.is_cold(step)
    smallest = SMALLEST_COLD_BATCH if cold else SMALLEST_BATCH
    if not is_on(step) or context.delivered_tokens < smallest or state.compaction.tried.compacted:
        return
    old = _maskable(step)
    removable = sum(entry.tokens - STUB_TOKENS for _, entry in old)
    if removable < smallest:
        return
    keep_turns = step.config.settings.keep_turns
    rent = context.scale * sum((entry.tokens - STUB_TOKENS) * (entry.age - keep_turns) for _, entry in old)
    left = context.scale * (context.delivered_tokens - removable)
    if cold or rent * cache.rates(step).read >= _price_of_rewrite(step, left):
        tool = recall.offer(step)
        stubs = tuple(prompts.masked(call, entry.tokens, tool) for call, entry in old)
        step.log(Masking(tuple(entry.index for _, entry in old), stubs, removable))


def _price_of_rewrite(step: StepBuilder, tokens: float) -> float:
    """Tools come first in a prompt, so the eviction that adds `Recall` also rewrites the instructions."""
    rates = cache.rates(step)
    return (rates.write - rates.read) * (tokens + step.state.context.fixed_tokens * recall.is_due(step))


def _aged(state: State) -> Iterator[tuple[int, Item, int]]:
    items = state.context.items[: state.context.delivered]
    age = sum(isinstance(item, AssistantItem) for item in items)
    for index, item in enumerate(items):
        age -= isinstance(item, AssistantItem)
        yield index, item, age


def _entries(state: State) -> Iterator[_Entry]:
    return (_Entry(index, item, content_tokens(item.content), age) for index, item, age in _aged(state))


def _maskable(step: StepBuilder) -> list[tuple[str, _Entry]]:
    """The results that are old and large enough, each with its call's id. Loaded skills stay."""
    keep_turns = step.config.settings.keep_turns
    if cache.is_cold(step):
        keep_turns = max(1, keep_turns // 2)
    found: list[tuple[str, _Entry]] = []
    calls: dict[str, ToolCall] = {}
    for index, item, age in _aged(step.state):
        if isinstance(item, AssistantItem):
            calls = {part.wire_id: part for part in item.content if isinstance(part, ToolCall)}
        elif age >= keep_turns and (source := _source(item, calls)):
            tokens = content_tokens(item.content)
            if tokens > SMALLEST_MASKED and source[1] != SKILL_TOOL:
                found.append((source[0], _Entry(index, item, tokens, age)))
    return found


def _source(item: UserItem | ResultItem, calls: dict[str, ToolCall]) -> tuple[str, str] | None:
    """The id and tool of the call whose result this is."""
    if isinstance(item, UserItem):
        return prompts.late_call(item)
    call = calls.get(item.wire_id)
    return (call.id or prompts.imported_item(call.wire_id), call.name) if call else None
