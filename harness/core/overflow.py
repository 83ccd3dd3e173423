"""What is left to do when a request overflows and no summary helps."""

from harness.core import compaction, documents, prompts
from harness.core.state import State
from harness.records.content import Text
from harness.records.log import Repair
from harness.records.requests import Item, ResultItem, UserItem
from harness.records.text import count_tokens

DENSEST = 4
"""Digits and hashes can take this many times the tokens that we estimate."""


def plan_repair(state: State) -> Repair | None:
    return compaction.plan_truncation(state) or _clip_results(state)


def _clip_results(state: State) -> Repair | None:
    """A history that looks small may be dense. Halve its results, as long as that cuts no message."""
    context = state.context
    if DENSEST * (context.delivered_tokens + context.undelivered_tokens) <= context.fixed_tokens:
        return None
    result = other = 0
    for item in (*context.items, *context.slots.values(), *context.staged):
        longest = max((count_tokens(part.text) for part in item.content if isinstance(part, Text)), default=0)
        if _is_result(item):
            result = max(result, longest)
        else:
            other = max(other, longest)
    keep = max(result // 2, other, compaction.SMALLEST_RESULT)
    return Repair("clip", keep=keep) if keep <= result * 3 // 4 else None


def _is_result(item: Item) -> bool:
    return isinstance(item, ResultItem) or (isinstance(item, UserItem) and bool(prompts.late_call(item)))


def explain(state: State) -> str:
    """Clipping stops while some conversation is left, so the instructions may not be to blame."""
    if documents.must_keep(state):
        return f"the message's documents overflow the window of {state.model}"
    context = state.context
    return (
        f"the instructions and tools (about {context.fixed_tokens:,} tokens) and what is left of the "
        f"conversation (about {context.delivered_tokens + context.undelivered_tokens:,}) together overflow "
        f"the window of {state.model}"
    )
