"""Removing old context once rereading it has cost as much as removing it would."""

import re

from harness.records.content import Text, ToolCall
from harness.records.log import Masking, RecallAdded
from harness.records.requests import AssistantItem, Item, ResultItem, ToolSpec, UserItem
from harness.testing.spec import wording
from harness.testing.spec.decisions import cache, sizes
from harness.testing.spec.decisions.given import Given, Records

SKILLS = "SkillUse"
LATE = r'<tool_output call="([^"]+)" tool="([^"]*)"'
RECALL_ARGUMENTS = {"query": "string", "item": "string", "offset": "integer"}
_RECALL = ToolSpec(
    "Recall",
    "Read what was removed from this conversation: messages, files, your replies, calls and results. item "
    "reads one by id, such as c12. query lists the items that contain that exact text, with their ids. "
    "offset gives the next page.",
    {"type": "object", "properties": {name: {"type": kind} for name, kind in RECALL_ARGUMENTS.items()}},
)


def is_on(given: Given) -> bool:
    return given.settings.evict_early and given.settings.compact_at is None


def add_recall(given: Given) -> Records:
    if given.settings.recall and not given.session.recall:
        yield RecallAdded(_RECALL)


def recall(given: Given) -> str | None:
    return given.session.tools[-1].name if given.session.recall else None


def is_message(item: Item) -> bool:
    first = item.content[0] if isinstance(item, UserItem) and item.content else None
    return first is not None and not (isinstance(first, Text) and wording.is_ours(first.text))


def _aged(given: Given) -> list[tuple[int, Item, int]]:
    """Each item that the model has read: its position, itself, and how many replies have followed it."""
    conversation, aged, age = given.session.conversation, [], 0
    for index in reversed(range(conversation.read)):
        aged.append((index, conversation.items[index], age))
        age += isinstance(conversation.items[index], AssistantItem)
    return aged[::-1]


def _old_results(given: Given) -> list[tuple[int, str, int, int]]:
    """The position, call, size and age of each result that may be masked."""
    least_age = max(1, given.settings.keep_turns // 2) if cache.is_cold(given) else given.settings.keep_turns
    found, calls = [], dict[str, tuple[str, str]]()
    for index, item, age in _aged(given):
        calls |= {
            p.wire_id: (p.id or f"past.{p.wire_id}", p.name) for p in item.content if isinstance(p, ToolCall)
        }
        late = re.match(LATE, item.text) if isinstance(item, UserItem) else None
        source = calls.get(item.wire_id) if isinstance(item, ResultItem) else late and (late[1], late[2])
        if source and source[1] != SKILLS and age >= least_age and sizes.of_item(item) > 150:
            found.append((index, source[0], sizes.of_item(item), age))
    return found


def _price_of_rewriting(given: Given, tokens: float) -> float:
    price, adds_a_tool = cache.rates(given), any(add_recall(given))
    return (price.write - price.read) * (tokens + given.session.fixed_tokens * adds_a_tool)


def masking(given: Given) -> Records:
    session, cold = given.session, cache.is_cold(given)
    least = 2000 if cold else 10_000
    if not is_on(given) or session.tried.compacted or session.read_tokens < least:
        return
    old = _old_results(given)
    saved = sum(size - 30 for _, _, size, _ in old)
    reread = session.scale * sum((size - 30) * (age - given.settings.keep_turns) for _, _, size, age in old)
    price = _price_of_rewriting(given, session.scale * (session.read_tokens - saved))
    if saved >= least and (cold or reread * cache.rates(given).read >= price):
        yield from add_recall(given)
        stubs = tuple(
            f"[harness] Old result of {call} removed ({size:,} tokens).{wording.where(call, recall(given))}"
            for _, call, size, _ in old
        )
        yield Masking(tuple(index for index, *_ in old), stubs, saved)


def summary_pays(given: Given) -> bool:
    """It has paid 1.5 times over, or the cache is cold and it would pay within ten turns."""
    session, keep, price = given.session, given.settings.keep_tokens, cache.rates(given)
    history = session.tokens - session.fixed_tokens
    if not is_on(given) or history < max(20_000, 4 * keep):
        return False
    since = session.all_replies - session.replies_at_summary
    newer, removable, reread, oldest_kept = 0.0, 0.0, 0.0, 0
    for index, item, age in reversed(_aged(given)):
        size = sizes.of_item(item) * session.scale
        newer += size
        if newer <= keep:
            oldest_kept = age
        elif index and not is_message(item):
            removable += size
            reread += size * min(since, age - oldest_kept)
    writing = price.output * 3000
    cost = price.read * session.tokens + writing + _price_of_rewriting(given, history - removable)
    if reread * price.read >= 1.5 * cost:
        return True
    gain = removable - sum(size for _, _, size, _ in _old_results(given)) - 3000
    pays_soon = gain * (price.write + price.read * 10) > price.input * session.tokens + writing
    return since > 0 and cache.is_cold(given) and pays_soon
