"""Runs `Recall`: searches a session's log, or reads one item of it, a page at a time.

A call reads the log once. It holds one commit, one text file, one page and a number for each match.
"""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

import trio
from attrs import evolve

from harness.core import prompts
from harness.core.history import result_ids
from harness.core.recall import OPERATION, VERSION
from harness.errors import ToolError
from harness.protocols import Input, Job, Outcome, Record, Recovery, Store, Text, ToolCall
from harness.records.classes import frozen
from harness.records.content import PDF, Attachment, Document, text_of
from harness.records.inputs import Message
from harness.records.log import ModelResponse, ToolCallStatus
from harness.records.text import BYTES_PER_TOKEN

MAX_MATCHES = 20
EXCERPT = 100
"""Characters on each side of a match."""
FRAME_TOKENS = 60
"""The room in a page for the fence and the line that leads to the next page."""


@frozen
class _Item:
    id: str
    kind: str
    text: str
    attachments: tuple[Attachment, ...] = ()
    searched: bool = True
    """False for this tool's own calls and results, which would match every repeated search."""


class RecallExecutor:
    """Every session has this executor, whatever its tools."""

    type, version = OPERATION, VERSION
    recovery: Recovery = "repeat"

    async def run(self, job: Job) -> Outcome:
        state = job.state
        offset, page_tokens = state.get("offset", 0), state["page_tokens"]
        assert isinstance(offset, int)
        assert isinstance(page_tokens, int)
        page = max(page_tokens - FRAME_TOKENS, 10) * BYTES_PER_TOKEN
        query = str(state.get("query", ""))
        # A call's arguments are JSON, in which quotes, line ends and perhaps accents are escaped.
        forms = (query, json.dumps(query)[1:-1], json.dumps(query, ensure_ascii=False)[1:-1])
        pattern = re.compile("|".join(map(re.escape, dict.fromkeys(forms))), re.IGNORECASE)
        if name := str(state.get("item", "")).strip():
            return await _read(job, name, pattern, offset, page)
        return await _search(job, pattern, offset, page)


async def _read(job: Job, name: str, pattern: re.Pattern[str], offset: int, page: int) -> Outcome:
    """With a query, the page starts just before the first match after `offset`."""
    async with aclosing(_items(job, only=name)) as items:
        if (item := await anext(items, None)) is None:
            raise ToolError(f"There is no item {name!r:.80}. Search with query to find an item's id.")
    if pattern.pattern and (found := pattern.search(item.text, min(offset, len(item.text)))):
        offset = max(offset, found.start() - min(EXCERPT, page // 8))
    shown = item.text[offset : offset + page]
    while len(prompts.inert(shown).encode()) > page:
        shown = shown[: len(shown) * 3 // 4]
    end = offset + len(shown)
    more = f"\n{len(item.text) - end:,} characters follow: use offset {end}." if end < len(item.text) else ""
    text = prompts.recalled(item.id, item.kind, shown) + more
    return Outcome("completed", (Text(text), *(() if offset else item.attachments)))


async def _search(job: Job, pattern: re.Pattern[str], offset: int, page: int) -> Outcome:
    """List matches from the oldest, so that offsets stay valid as the log grows."""
    lines: list[str] = []
    total, room = 0, page
    async with aclosing(_items(job)) as items:
        async for item in items:
            found = pattern.search(item.text)
            if not (item.searched and (found or pattern.fullmatch(item.kind.removeprefix("earlier ")))):
                continue
            total += 1
            if total == offset + len(lines) + 1 and len(lines) < MAX_MATCHES:
                start = found.start() if found else 0
                excerpt = item.text[max(0, start - EXCERPT) : start + 2 * EXCERPT]
                line = f"{item.id} ({item.kind}, {len(item.text):,} characters): {' '.join(excerpt.split())}"
                room -= len(prompts.inert(line).encode()) + 1
                if room >= 0 or not lines:
                    lines.append(line)
    if not lines:
        return Outcome.of("completed", f"{total} items match." if total else prompts.NO_MATCH)
    end = offset + len(lines)
    more = f"\n{total - end:,} newer items match too: use offset {end}." if end < total else ""
    return Outcome.of("completed", prompts.recalled("search", "matches", "\n".join(lines)) + more)


async def _items(job: Job, only: str = "") -> AsyncGenerator[_Item, None]:
    if (store := job.session.store) is None:
        raise ToolError("The session's log cannot be read from here.")
    tools: dict[str, str] = {}
    files: set[str] = set()
    async with aclosing(store.read(job.session.session_id)) as commits:
        async for commit in commits:
            await trio.lowlevel.checkpoint()
            for seq, record in enumerate(commit.records, commit.seq):
                for item in _items_in(record, seq, tools, str(job.state["tool"])):
                    if only in ("", item.id):
                        yield item
                    for part in item.attachments:
                        if part.sha256 not in files and only in ("", prompts.file_item(part)):
                            files.add(part.sha256)
                            yield await _file(store, job.session.session_id, part, item.id)


async def _file(store: Store, session_id: str, part: Attachment, source: str) -> _Item:
    """A text file is searched and paged as any text is. An image or a PDF comes back whole."""
    kind, name = ("document", part.name) if isinstance(part, Document) else ("image", "An image")
    item = _Item(prompts.file_item(part), kind, f"{name}, from item {source}", (part,))
    if kind == "image" or part.media_type == PDF:
        return item
    text = (await store.get_blob(session_id, part.sha256)).decode(errors="replace")
    return evolve(item, text=f"{item.text}:\n{text}", attachments=())


def _items_in(record: Record, seq: int, tools: dict[str, str], own: str) -> Iterator[_Item]:
    """`tools` holds the tool of each call that has no result yet."""
    match record:
        case Input(payload=Message(content=content, history=history)):
            results = map(prompts.imported_item, result_ids(history))
            for index, past in enumerate(history):
                text = "\n".join((past.text, *(f"{call.name} {call.arguments}" for call in past.calls)))
                attachments = tuple(part for part in past.parts if isinstance(part, Attachment))
                name = next(results) if past.role == "tool" else f"m{seq}.{index}"
                yield _Item(name, f"earlier {past.role} message", text, attachments)
            attachments = tuple(part for part in content if isinstance(part, Attachment))
            yield _Item(f"m{seq}", prompts.USER_MESSAGE, text_of(content), attachments)
        case ModelResponse(content=reply):
            if text := text_of(reply):
                yield _Item(f"r{seq}", "your reply", text)
            for call in (part for part in reply if isinstance(part, ToolCall) and part.id):
                name = tools[call.id] = re.sub(r"[^\w-]", "_", call.name[:64])
                yield _Item(f"{call.id}.call", f"{name} call", call.arguments, searched=name != own)
        case ToolCallStatus(final=True, content=content):
            name = tools.pop(record.call, "")
            attachments = tuple(part for part in content if isinstance(part, Attachment))
            yield _Item(record.call, f"{name} result", text_of(content), attachments, name != own)
