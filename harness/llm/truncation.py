"""Notices that a host cut a prompt to fit its window, and answered as if it had read it all.

No tokenizer is at hand, so a prompt is measured twice. It has at least a token for each word, and seldom more
than a token for each syllable, digit and mark. A count far below the first measure means that text was
dropped. Where a host is known to cut, a second measure beyond its window means that text may be.
"""

import json
import re
from collections.abc import Iterable, Iterator

from harness.records.content import Text, ToolCall
from harness.records.requests import Item, Request
from harness.records.usage import Usage

SMALLEST_CUT = 1500
"""No server's window is so small that it cuts a prompt of fewer words."""
PLACEHOLDER = 10
"""A count up to this is a stand-in: a chat template alone takes as many tokens."""
TOKENS_PER_ITEM = 8

_WORD = re.compile(r"[A-Za-z]+|[0-9]{1,3}|[^\x00-\x7f\W]{6}")
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}| {2,8}|[\x80-\u07ff]{1,2}| (?=[0-9])|[^ ]")


class _Measure:
    """Counts a pattern's matches in requests, reading only what each adds to the one before."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._items: tuple[Item, ...] = ()
        self._head: object = None
        self.fixed = self._history = 0

    def of(self, request: Request) -> int:
        if (head := (request.instructions, request.tools)) != self._head:
            tools = (
                f"{t.name} {t.description} {json.dumps(list(_names(t.parameters)))}" for t in request.tools
            )
            self._head, self.fixed = head, self._count([request.instructions, *tools])
        if request.items[: len(self._items)] != self._items:
            self._items, self._history = (), 0
        self._history += self.of_items(request.items[len(self._items) :])
        self._items = request.items
        return self.fixed + self._history

    def of_items(self, items: Iterable[Item]) -> int:
        parts = [part for item in items for part in item.content]
        texts = [part.text for part in parts if isinstance(part, Text)]
        return self._count(texts + [part.arguments for part in parts if isinstance(part, ToolCall)])

    def _count(self, texts: Iterable[str]) -> int:
        return sum(self._pattern.subn("", text)[1] for text in texts)


def _names(schema: object) -> Iterator[str]:
    """Hosts write a schema into the prompt in many ways. Each keeps at least the parameters' names."""
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        yield from properties


class Gauge:
    """Compares one session's requests with the counts that the host reports for them."""

    def __init__(self) -> None:
        self._words, self._pieces = _Measure(_WORD), _Measure(_PIECE)
        self._answered: tuple[Item, ...] = ()
        self._credible = True

    def may_be_cut(self, request: Request, window: int) -> bool:
        """Whether a host that drops old messages to fit `window` might drop any of this request's."""
        if len(request.items) < 2:
            return False
        schemas = sum(len(json.dumps(tool.parameters)) for tool in request.tools) // 4
        return self._pieces.of(request) + schemas + TOKENS_PER_ITEM * len(request.items) > window

    def words_if_cut(self, request: Request, usage: Usage, size: int) -> int | None:
        """Return the request's words, if the host read far fewer. `size` is the body's, in bytes."""
        before, self._answered = self._answered, request.items
        # Nearly every count is above a token for six bytes, and then nothing needs to be measured.
        if not self._credible or usage.prompt <= PLACEHOLDER or usage.prompt * 6 > size:
            return None
        if usage.prompt >= 0.6 * (words := self._words.of(request)):
            return None
        if words < SMALLEST_CUT or self._counts_only_news(request, before, usage):
            self._credible = False
            return None
        self._answered = before
        return words

    def _counts_only_news(self, request: Request, before: tuple[Item, ...], usage: Usage) -> bool:
        """Some hosts leave out what they had cached. One that cuts still counts the instructions."""
        if not before or request.items[: len(before)] != before:
            return False
        least = self._words.of_items(request.items[len(before) + 1 :])
        return least <= usage.prompt < least + self._words.fixed
