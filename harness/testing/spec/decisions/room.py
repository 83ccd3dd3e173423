"""Keeping the context within the window: results that must shrink, summaries and repairs."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from harness.records.content import MAX_ATTACHED_BYTES, Attachment, Document, Part, Text, ToolCall
from harness.records.log import Compaction, Repair, Summarise
from harness.records.requests import Item, ResultItem
from harness.records.text import clip, count_tokens
from harness.testing.spec import arguments, wording
from harness.testing.spec.decisions import eviction, sizes
from harness.testing.spec.decisions.given import Given, Records
from harness.testing.spec.decisions.memory import Memory

PROMPT = (
    "[harness] The older part of this conversation is about to be removed. Write the hand-over note that "
    "will replace it: the user's goals and constraints, what was done and learned, exact names, paths and "
    "figures, and what remains. Reply with the note alone, and call no tool."
)
OPENING = "[harness] Your own note on the earlier conversation, which was removed:\n<summary>\n"
LEFT_OUT = "\nSome of the user's messages did not fit here, and may still apply."


def _usable(window: int) -> int:
    return window - min(window // 4, 40_000)


def free(session: Memory, window: int) -> int:
    return _usable(window) - session.fixed_tokens - session.unread_tokens


def fitted(given: Given, content: tuple[Part, ...]) -> tuple[Part, ...]:
    """A result gets a share of the free room that leaves enough for the other open calls."""
    room = free(given.session, given.window) - min(given.window // 8, given.settings.keep_tokens)
    calls = len(given.session.calls)
    share = left = max(50, room // calls, (room - 200 * calls) // 2)
    parts: list[Part] = []
    for part in content:
        if isinstance(part, Document) and part.tokens > left:
            size = f"it has about {part.tokens:,} tokens, and there is room for {left:,}"
            parts.append(Text(f"[document {wording.escaped(part.name)} left out: {size}]"))
        else:
            parts.append(part)
            left -= part.tokens if isinstance(part, Document) else 0
    texts = [part.text for part in parts if isinstance(part, Text)]
    if sum(map(count_tokens, texts)) <= (limit := min(share, given.settings.max_result_tokens)):
        return tuple(parts)
    return Text(clip("\n".join(texts), limit)), *(part for part in parts if not isinstance(part, Text))


def protected_files(session: Memory) -> int:
    """How many of the newest files must stay, so that the model reads the message's documents, or copies."""
    files, unread = session.conversation.files, session.task.unread_files
    starts = [index for index in range(len(files)) if unread and files[index : index + len(unread)] == unread]
    return len(files) - starts[-1] if starts else 0


def evict_files(given: Given) -> Records:
    """Past a limit, half of the limit stays, or more if the model has not seen them."""
    session, most = given.session, given.settings.max_images
    files = session.conversation.files
    totals = list(accumulate(file.size for file in reversed(files)))
    if len(files) > most or sum(file.size for file in files) > MAX_ATTACHED_BYTES:
        unread = session.conversation.everything[session.conversation.read :]
        unseen = sum(isinstance(part, Attachment) for item in unread for part in item.content)
        half, whole = (min(most // n, sum(t <= MAX_ATTACHED_BYTES // n for t in totals)) for n in (2, 1))
        yield from eviction.add_recall(given)
        yield Repair(
            "images", max(half, min(whole, unseen), protected_files(session)), eviction.recall(given)
        )


def _threshold(given: Given) -> int:
    session, step = given.session, given.model.rates.step
    limits = [given.settings.compact_at or given.window // 2, _usable(given.window)]
    if step and eviction.is_on(given) and session.fixed_tokens < step * 2 / 3:
        limits.append(int(step * 0.9))
    if session.size_at_overflow:
        limits.append(max(session.size_at_overflow // 2, 2000))
    return min(limits)


def _cuts(session: Memory) -> list[int]:
    """The places in what the model has read that part no call from its result."""
    items = session.conversation.items
    return [
        index
        for index in range(1, session.conversation.read + 1)
        if not any(isinstance(part, ToolCall) for part in items[index - 1].content)
        and not (index < len(items) and isinstance(items[index], ResultItem))
    ]


def summary(given: Given) -> Summarise | None:
    """The summary to ask for now, if any."""
    session, tried, threshold = given.session, given.session.tried, _threshold(given)
    full = min(max(threshold, session.size_at_summary + threshold // 4), _usable(given.window))
    forced = session.compact or (tried.overflowed and not tried.compacted and tried.summaries < 2)
    wanted = forced or (not tried.summaries and (session.tokens >= full or eviction.summary_pays(given)))
    if not wanted or tried.summaries_overflowed > 4 or not (cuts := _cuts(session)):
        return None
    prompt, conversation = PROMPT, session.conversation
    if session.summary_was_cut:
        words = max(50, len(session.summary.split()) // 2)
        prompt += f" Your last note was cut off, so use at most {words} words."
    share = (1, 0.9, 0.5, 0.15, 0.03)[tried.summaries_overflowed]
    upto = [0.0, *accumulate(session.scale * sizes.of_item(item) for item in conversation.items)]
    keep = min(
        given.settings.keep_tokens, share * min(threshold, session.tokens) / 3, free(session, given.window)
    )
    cut = min((each for each in cuts if upto[conversation.read] - upto[each] <= keep), default=cuts[-1])
    end = cuts[-1] if tried.overflowed else len(conversation.items) - bool(conversation.answers)
    room = share * min(given.window * 0.9 - session.fixed_tokens, upto[end])
    if upto[end] <= room:
        return Summarise(1, end, prompt, cut)
    start = min([cut, *(each for each in cuts if upto[1] + upto[cut] - upto[each] <= room)])
    return Summarise(start, cut, prompt, cut)


def needs_pieces(given: Given) -> bool:
    """A foreign context of over three quarters of the room is summarised from its start, piece by piece."""
    session, tried = given.session, given.session.tried
    failed = tried.overflowed or tried.summaries_overflowed or tried.summaries > 1
    return (
        session.foreign
        and not failed
        and session.read_tokens > (given.window - session.fixed_tokens) * 3 // 4
    )


def piece(given: Given) -> Summarise | None:
    """The longest piece within half the room or, failing that, the shortest. It has two items at least."""
    session = given.session
    cuts, items = [cut for cut in _cuts(session) if cut > 1], session.conversation.items
    upto = [0, *accumulate(map(sizes.of_item, items))]
    within = [cut for cut in cuts if upto[cut] <= (given.window - session.fixed_tokens) // 2]
    cut = max(within, default=min(cuts, default=0))
    return Summarise(1, cut, PROMPT, cut) if cut else None


def compaction(given: Given, plan: Summarise) -> Records:
    """After the note come the open calls, the skills, and the first and the newest messages that fit."""
    session, window = given.session, given.window
    room = min(16_000, window // 16, _threshold(given) // 6, free(session, window) // 4)
    yield from eviction.add_recall(given)
    recall = eviction.recall(given)
    gone, kept = session.conversation.items[: plan.cut], session.conversation.items[plan.cut :]

    texts = list(_messages(gone, recall))
    chosen = set()
    for index in sorted(range(len(texts)), key=lambda index: (index > 0, -index)):
        if count_tokens(texts[index]) <= room:
            room -= count_tokens(texts[index])
            chosen.add(index)
    lacking = len(chosen) < len(texts) or (gone[0].text.startswith(OPENING) and LEFT_OUT in gone[0].text)
    names = (arguments.parsed(c.arguments).get("name") for c in _calls(gone) if c.name == eviction.SKILLS)
    skills = tuple(dict.fromkeys([*session.skills, *(name[:64] for name in names if isinstance(name, str))]))

    lines = ["", "</summary>"]
    if unread := plan.start - 1:
        lines.append(f"{unread} older items were too much to summarise, and are lost from this note.")
    still_shown = {call.id for call in _calls(kept)}
    calls = [call for call in session.calls.values() if call.id not in still_shown]
    each = max(10, min(50, window // 16 // (len(calls) + 1)))
    lines += (f"Call {c.id} has yet to report: {c.tool} {clip(c.arguments, each)}" for c in calls)
    for server in session.servers.values():
        lines.append(
            f"Call {server.id} has yet to report: (a server) {server.tool} {clip(server.arguments, 50)}"
        )
    lines += filter(None, [session.setup.amendment])
    if recall:
        lines.append(f"{recall} finds and reads anything that was removed. Use it rather than guess.")
    if loaded := wording.escaped(", ".join(skills)):
        lines.append(f"You had loaded these skills; load one again before you rely on it: {loaded}")
    if lacking:
        lines.append(LEFT_OUT[1:] + f' {recall} lists them all for the query "user message".' * bool(recall))
    if chosen:
        lines.append("The user's earlier messages follow, word for word. The note says which are dealt with.")
    messages = tuple(texts[index] for index in sorted(chosen))
    removed = sum(map(sizes.of_item, gone))
    yield Compaction(plan.cut, OPENING, "\n".join(lines), removed, unread, messages, skills)


def _calls(items: Sequence[Item]) -> list[ToolCall]:
    return [part for item in items for part in item.content if isinstance(part, ToolCall)]


def _messages(items: Sequence[Item], recall: str | None) -> Iterator[str]:
    if items[0].text.startswith(OPENING):
        yield from (part.text for part in items[0].content[1:] if isinstance(part, Text))
    for item in filter(eviction.is_message, items):
        text = f"<user_message>\n{item.text}\n</user_message>"
        for file in (part for part in item.content if isinstance(part, Attachment)):
            what = f"document {wording.escaped(file.name)}" if isinstance(file, Document) else "image"
            text += f"\n[harness] Its {what} was removed.{wording.where(f'f{file.sha256[:12]}', recall)}"
        yield text


def repair(session: Memory) -> Repair | None:
    """After an overflow, halve the files or the longest texts. Below 1,000 tokens, only results are cut."""
    items, files = session.conversation.everything, session.conversation.files
    size = session.read_tokens + session.unread_tokens
    if size > 1000:
        parts = (part for item in items for part in item.content if not isinstance(part, Attachment))
        longest = max(map(sizes.of_part, parts), default=0)
        keep = max(len(files) // 2, protected_files(session))
        if keep < len(files) and sum(map(sizes.of_part, files)) > longest:
            return Repair("images", keep)
        if longest > 50:
            return Repair("clip", longest // 2)
    lengths: dict[bool, list[int]] = {True: [0], False: [0]}
    for item in items:
        is_result = isinstance(item, ResultItem) or bool(re.match(eviction.LATE, item.text))
        lengths[is_result] += (count_tokens(part.text) for part in item.content if isinstance(part, Text))
    keep = max(max(lengths[True]) // 2, *lengths[False], 50)
    return (
        Repair("clip", keep)
        if 4 * size > session.fixed_tokens and keep <= max(lengths[True]) * 3 // 4
        else None
    )


def why_it_overflows(session: Memory) -> str:
    if protected_files(session):
        return f"the message's documents overflow the window of {session.model}"
    return (
        f"the instructions and tools (about {session.fixed_tokens:,} tokens) and what is left of the "
        f"conversation (about {session.read_tokens + session.unread_tokens:,}) together overflow the "
        f"window of {session.model}"
    )
