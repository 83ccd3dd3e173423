"""Summarises a history that no request can hold, a piece at a time from its start.

Such a history was imported, or built with a model whose window is larger.
Each summary opens the next piece, so the model reads every message once.
"""

from itertools import accumulate, takewhile

from harness.core import compaction, prompts
from harness.core.items import content_tokens
from harness.core.step import StepBuilder
from harness.records.log import Summarise


def plan_piece(step: StepBuilder) -> Summarise | None:
    """The next piece to summarise. After an overflow or two failures, the usual remedies take over."""
    state, context, tried = step.state, step.state.context, step.state.compaction.tried
    if not state.compaction.unseen or tried.overflowed or tried.summaries_overflowed or tried.summaries > 1:
        return None
    if context.delivered_tokens <= (step.window - context.fixed_tokens) * 3 // 4:
        return None
    compaction.evict_images(step)
    room = (step.window - context.fixed_tokens) // 2
    sizes = accumulate(content_tokens(item.content) for item in context.items[: context.delivered])
    fitting = sum(1 for _ in takewhile(lambda size: size <= room, sizes))
    # A piece holds two items at least, so that each summary leaves fewer.
    ends = (*range(fitting, 1, -1), *range(max(2, fitting + 1), context.delivered + 1))
    cut = next(filter(context.can_cut, ends), None)
    return Summarise(1, cut, prompts.SUMMARISE, cut) if cut else None
