"""Keeps the context within the window: what may enter, when to summarise, and what to drop last."""

from collections.abc import Sequence
from itertools import accumulate

from harness.core import documents, eviction, prompts, recall
from harness.core.arguments import parse_arguments
from harness.core.items import content_tokens, part_tokens
from harness.core.state import State
from harness.core.step import StepBuilder
from harness.records.content import MAX_ATTACHED_BYTES, Attachment, Part, Text, ToolCall
from harness.records.log import Compaction, Repair, Summarise
from harness.records.requests import Item
from harness.records.text import clip, count_tokens

MAX_HEADROOM = 40_000
"""For the reply and a summary: a quarter of the window, up to this."""
SMALLEST_RESULT = 50
SMALLEST_CONTEXT = 1_000
"""If even this overflows, the history is not to blame and is left alone."""
MAX_MESSAGE_TOKENS = 16_000
"""For the user's messages that a summary keeps word for word."""
BELOW_PRICE_STEP = 0.9
SHRINKS = (1, 0.9, 0.5, 0.15, 0.03)
"""The size of each attempt at a summary. Shrink a little at first, as the estimate is usually close; then
sharply, as a local model's window may be far smaller."""


def free_tokens(state: State, window: int) -> int:
    """The room left for news. Undelivered tokens cannot be compacted, so they must fit as they are."""
    context = state.context
    return window - min(window // 4, MAX_HEADROOM) - context.fixed_tokens - context.undelivered_tokens


def fit_result(step: StepBuilder, content: tuple[Part, ...]) -> tuple[Part, ...]:
    """Clip a result so that those of all other unfinished calls will fit beside it."""
    state, settings = step.state, step.config.settings
    room = free_tokens(state, step.window) - min(step.window // 8, settings.keep_tokens)
    calls = len(state.calls)
    share = max(SMALLEST_RESULT, room // calls, (room - 4 * SMALLEST_RESULT * calls) // 2)
    content = tuple(documents.within(content, share))
    texts = [part for part in content if isinstance(part, Text)]
    limit = min(share, settings.max_result_tokens)
    if sum(map(part_tokens, texts)) <= limit:
        return content
    joined = Text(clip("\n".join(part.text for part in texts), limit))
    return (joined, *(part for part in content if isinstance(part, Attachment)))


def evict_images(step: StepBuilder) -> None:
    """Past a limit, drop to half of it, so that the cache is lost once for many images."""
    context, most = step.state.context, step.config.settings.max_images
    sizes = list(accumulate(image.size for image in reversed(context.attachments)))
    if len(sizes) <= most and (not sizes or sizes[-1] <= MAX_ATTACHED_BYTES):
        return
    seen = sum(
        isinstance(part, Attachment) for item in context.items[: context.delivered] for part in item.content
    )

    def fitting(share: int) -> int:
        return min(most // share, sum(size <= MAX_ATTACHED_BYTES // share for size in sizes))

    step.log(
        Repair(
            "images",
            keep=max(fitting(2), min(fitting(1), len(sizes) - seen), documents.must_keep(step.state)),
            recall=recall.offer(step),
        )
    )


def _threshold(step: StepBuilder) -> int:
    """The context size at which a summary is due, whether or not it pays."""
    state, window, price_step = step.state, step.window, step.model.rates.step
    threshold = min(step.config.settings.compact_at or window // 2, window - min(window // 4, MAX_HEADROOM))
    # Instructions that come near the step by themselves leave no room to work below it.
    if price_step and eviction.is_on(step) and state.context.fixed_tokens < price_step * 2 / 3:
        threshold = min(threshold, int(price_step * BELOW_PRICE_STEP))
    if state.compaction.tokens_at_overflow:
        threshold = min(threshold, max(state.compaction.tokens_at_overflow // 2, 2 * SMALLEST_CONTEXT))
    return threshold


def plan_summary(step: StepBuilder) -> Summarise | None:
    """The summary request to make before the next turn, if one is called for and there is anything to cut."""
    state, settings, window = step.state, step.config.settings, step.window
    context, tried = state.context, state.compaction.tried
    usable = window - min(window // 4, MAX_HEADROOM)
    threshold = _threshold(step)

    # A summary that gained little is not asked for again until the context has grown.
    grown = context.tokens >= min(max(threshold, state.compaction.tokens_at_summary + threshold // 4), usable)
    forced = state.compaction.requested or (tried.overflowed and not tried.compacted and tried.summaries < 2)
    wanted = forced or (not tried.summaries and (grown or eviction.summary_pays(step)))
    if tried.summaries_overflowed >= len(SHRINKS) or not wanted:
        return None

    prompt = prompts.SUMMARISE
    if state.compaction.summary_was_cut:
        prompt = prompts.summarise_within(max(50, len(state.compaction.summary.split()) // 2))
    before = [0.0, *accumulate(context.scale * content_tokens(item.content) for item in context.items)]
    cuts = [index for index in range(1, context.delivered + 1) if context.can_cut(index)]
    if not cuts:
        return None
    share = SHRINKS[tried.summaries_overflowed]
    keep = min(settings.keep_tokens, share * min(threshold, context.tokens) / 3, free_tokens(state, window))
    cut = next((index for index in cuts if before[context.delivered] - before[index] <= keep), cuts[-1])

    # The prefix is read from the cache: after an overflow, that of the last request which was answered.
    # Only a request that would not fit holds less.
    end = cuts[-1] if tried.overflowed else len(context.items) - bool(context.slots)
    room = share * min(window * 0.9 - context.fixed_tokens, before[end])
    if before[end] <= room:
        return Summarise(1, end, prompt, cut)
    starts = (index for index in cuts if index < cut and before[1] + before[cut] - before[index] <= room)
    return Summarise(next(starts, cut), cut, prompt, cut)


def compact(step: StepBuilder, plan: Summarise) -> None:
    """Replace what `plan` cuts with the summary just logged. Unfinished calls are carried over."""
    state = step.state
    items = state.context.items
    kept = {part.id for item in items[plan.cut :] for part in item.content if isinstance(part, ToolCall)}
    carried = [call for call in state.calls.values() if call.id not in kept]
    each = max(10, min(SMALLEST_RESULT, step.window // 16 // (len(carried) + 1)))
    named = [(call.id, call.name, clip(call.arguments, each)) for call in carried]
    named += (
        (each.id, f"(a server) {each.name}", clip(each.arguments, SMALLEST_RESULT))
        for each in state.servers.values()
    )
    unread = plan.start - 1
    left_out = sum(content_tokens(item.content) for item in items[: plan.cut])
    room = min(
        MAX_MESSAGE_TOKENS, step.window // 16, _threshold(step) // 6, free_tokens(state, step.window) // 4
    )
    tool = recall.offer(step)
    messages, incomplete = _messages_to_keep(items[: plan.cut], room, tool)
    skills = tuple(dict.fromkeys([*state.compaction.skills, *_skills_in(items[: plan.cut])]))
    closing = prompts.summary_closing(named, unread)
    closing += f"\n{state.setup.amendment}" * bool(state.setup.amendment)
    closing += prompts.after_summary(tool, skills, messages=bool(messages), left_out=incomplete)
    step.log(Compaction(plan.cut, prompts.SUMMARY_OPENING, closing, left_out, unread, messages, skills))


def _messages_to_keep(items: Sequence[Item], room: int, tool: str | None) -> tuple[tuple[str, ...], bool]:
    """The first message, which usually sets the task, and then the newest that fit. None is ever cut.

    Also returns whether any message is missing, from this summary or from an earlier one.
    """
    texts = [prompts.kept_message(item, tool) for item in items if prompts.is_from_user(item)]
    incomplete = False
    if items[0].text.startswith(prompts.SUMMARY_OPENING):
        incomplete = prompts.MESSAGES_LEFT_OUT in items[0].text
        texts[:0] = (part.text for part in items[0].content[1:] if isinstance(part, Text))
    kept = []
    for index in (0, *range(len(texts) - 1, 0, -1)) if texts else ():
        if (tokens := count_tokens(texts[index])) <= room:
            kept.append(index)
            room -= tokens
    return tuple(texts[index] for index in sorted(kept)), incomplete or len(kept) < len(texts)


def _skills_in(items: Sequence[Item]) -> list[str]:
    calls = (part for item in items for part in item.content if isinstance(part, ToolCall))
    names = (
        parse_arguments(call.arguments).get("name") for call in calls if call.name == eviction.SKILL_TOOL
    )
    return [name[:64] for name in names if isinstance(name, str)]


def plan_truncation(state: State) -> Repair | None:
    """After an overflow that no summary fixes: halve the largest parts, or the images."""
    context = state.context
    if context.delivered_tokens + context.undelivered_tokens <= SMALLEST_CONTEXT:
        return None
    largest = max(
        (part_tokens(part) for part in context.parts() if not isinstance(part, Attachment)), default=0
    )
    keep = max(len(context.attachments) // 2, documents.must_keep(state))
    if keep < len(context.attachments) and sum(map(part_tokens, context.attachments)) > largest:
        return Repair("images", keep=keep)
    return Repair("clip", keep=largest // 2) if largest > SMALLEST_RESULT else None
