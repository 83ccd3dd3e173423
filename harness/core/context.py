"""What the model sees: a committed prefix, and a staged suffix that the next turn commits.

- The prefix only grows, except in `rewrite`, `mask` and `compact`, which start a new one.
- A reply's calls each have a slot, and the slots lead the suffix in call order. A slot can be filled again
  until it is committed, which is how a result replaces its placeholder.
- What arrives during a request is staged, so it lands after the reply.
"""

from collections.abc import Callable, Iterator
from typing import Any, assert_never, cast

from attrs import evolve, field

from harness.core import prompts
from harness.core.items import clipped, content_tokens, has_calls, replayable, rewritten, unsigned
from harness.records.classes import define
from harness.records.content import Attachment, Opaque, Part, ReplyPart, Text, ToolCall
from harness.records.log import Masking, Repair
from harness.records.requests import Item, ResultItem, UserItem


@define
class Context:
    items: list[Item] = field(factory=list)
    slots: dict[str, ResultItem] = field(factory=dict)
    """By call id. One without content is not filled yet."""
    staged: list[Item] = field(factory=list)
    sent: int = 0
    """How many items the last regular request held."""
    delivered: int = 0
    """How many items a reply has been logged for, that reply included."""
    wire_ids: set[str] = field(factory=set)
    attachments: list[Attachment] = field(factory=list)
    """In the order of the items. Documents too, which are dropped in the same way."""

    fixed_tokens: int = 0
    """The tokens of the instructions and tool schemas."""
    delivered_tokens: int = 0
    undelivered_tokens: int = 0
    unseen_tokens: int = 0
    """By how much the provider's last count exceeded our estimate."""

    @property
    def tokens(self) -> int:
        return self.fixed_tokens + self.delivered_tokens + self.undelivered_tokens + self.unseen_tokens

    @property
    def scale(self) -> float:
        """Charges each item its share of what the provider counted and we did not."""
        return 1 + self.unseen_tokens / (self.fixed_tokens + self.delivered_tokens + 1)

    def stage(self, content: tuple[Part, ...], *, first: bool = False) -> None:
        self.staged.insert(0 if first else len(self.staged), UserItem(content))
        self._count(content)

    def fill(self, call: str, content: tuple[Part, ...], *, failed: bool = False) -> None:
        old = self.slots[call]
        if old.content:
            self.undelivered_tokens -= content_tokens(old.content)
        self.slots[call] = ResultItem(old.wire_id, content, failed)
        self._count(content)
        if any(isinstance(part, Attachment) for part in content):  # A slot comes before what is staged.
            self.attachments = [part for part in self.parts() if isinstance(part, Attachment)]

    def commit(self) -> None:
        self.items += self.slots.values()
        self.items += self.staged
        self.slots, self.staged = {}, []
        self.sent = len(self.items)

    def add_reply(self, content: tuple[ReplyPart, ...], reported_tokens: int) -> None:
        carried = sum(content_tokens(item.content) for item in self.items[self.delivered :])
        self.undelivered_tokens -= carried
        self.delivered_tokens += carried
        if item := replayable(content):
            self.items.append(item)
            self.delivered_tokens += content_tokens(item.content)
        self.delivered = len(self.items)
        if reported_tokens:
            self.unseen_tokens = max(0, reported_tokens - self.fixed_tokens - self.delivered_tokens)
        for part in content:
            if isinstance(part, ToolCall):
                self.slots[part.id] = ResultItem(part.wire_id, ())
                self.wire_ids.add(part.wire_id)

    def can_cut(self, index: int) -> bool:
        """Whether `items[index:]` stands alone: no result is parted from its call."""
        if has_calls(self.items[index - 1]):
            return False
        return index == len(self.items) or not isinstance(self.items[index], ResultItem)

    def parts(self) -> Iterator[Part | ReplyPart]:
        for item in (*self.items, *self.slots.values(), *self.staged):
            yield from item.content

    def compact(self, cut: int, summary: str, messages: tuple[str, ...]) -> None:
        self.items[:cut] = [UserItem((Text(summary), *map(Text, messages)))]
        self.delivered -= cut - 1
        self.rewrite()

    def mask(self, masking: Masking) -> None:
        for index, stub in zip(masking.items, masking.stubs, strict=True):
            self.items[index] = evolve(cast(Any, self.items[index]), content=(Text(stub),))
        self.rewrite()

    def repair(self, repair: Repair) -> None:
        match repair.kind:
            case "reasoning":
                self.rewrite(lambda part: None if isinstance(part, Opaque) else part)
            case "clip":
                self.rewrite(lambda part: clipped(part, repair.keep))
            case "images":
                left = iter(range(len(self.attachments), 0, -1))
                self.rewrite(
                    lambda part: (
                        Text(prompts.file_dropped(part, repair.recall))
                        if isinstance(part, Attachment) and next(left) > repair.keep
                        else part
                    )
                )
            case _:
                assert_never(repair.kind)

    def rewrite(self, change: Callable[[Any], Any] = lambda part: part) -> None:
        """Start a new prefix. `change` sees every part in order."""
        self.items = [rewritten(unsigned(item), change) for item in self.items]
        self.slots = {
            call: evolve(slot, content=tuple(map(change, slot.content))) for call, slot in self.slots.items()
        }
        self.staged = [rewritten(item, change) for item in self.staged]
        self.sent = 0
        self._recount()

    def _count(self, content: tuple[Part, ...]) -> None:
        self.undelivered_tokens += content_tokens(content)
        self.attachments += (part for part in content if isinstance(part, Attachment))

    def _recount(self) -> None:
        before = self.delivered_tokens
        waiting = (*self.items[self.delivered :], *self.slots.values(), *self.staged)
        self.delivered_tokens = sum(content_tokens(item.content) for item in self.items[: self.delivered])
        self.undelivered_tokens = sum(content_tokens(item.content) for item in waiting if item.content)
        if self.delivered_tokens < before:
            self.unseen_tokens = self.unseen_tokens * self.delivered_tokens // before
        self.attachments = [part for part in self.parts() if isinstance(part, Attachment)]
        self.wire_ids = {part.wire_id for part in self.parts() if isinstance(part, ToolCall)}
