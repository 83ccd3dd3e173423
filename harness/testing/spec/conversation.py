"""The items of a request, in order.

A regular turn sends all earlier items, then one result for each call of the last reply, in call order, then
whatever else has come since, in order of arrival. An item that was sent changes only with a new prefix.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from typing import Any, cast

from attrs import define, evolve, field

from harness.records.content import WIRE_ID, Attachment, Opaque, Part, ReplyPart, Text, ToolCall
from harness.records.log import Masking, Repair, ToolCallStatus
from harness.records.messages import ChatMessage
from harness.records.requests import AssistantItem, Item, ResultItem, UserItem
from harness.records.text import clip, count_tokens
from harness.testing.spec import arguments, wording


@define
class Conversation:
    items: list[Item] = field(factory=list)
    """Those that a turn has sent, and the replies."""
    answers: dict[str, ResultItem] = field(factory=dict)
    """For each call of the last reply, its result or placeholder so far."""
    arrivals: list[Item] = field(factory=list)
    read: int = 0
    """How many items the model has replied to, with its last reply."""
    sent: int = 0
    """How many items the last turn sent, or 0 if a new prefix has begun since."""

    @property
    def everything(self) -> list[Item]:
        return [*self.items, *self.answers.values(), *self.arrivals]

    @property
    def files(self) -> list[Attachment]:
        return [part for item in self.everything for part in item.content if isinstance(part, Attachment)]

    def say(self, text: str, *, first: bool = False) -> None:
        self.arrivals.insert(0 if first else len(self.arrivals), UserItem((Text(text),)))

    def report(self, status: ToolCallStatus, tool: str) -> None:
        """A result takes its call's place if no turn has sent that yet. Otherwise it arrives as a message."""
        if place := self.answers.get(status.call):
            failed = status.status not in ("completed", "running")
            self.answers[status.call] = ResultItem(place.wire_id, status.content, failed)
        else:
            self.arrivals.append(
                UserItem(wording.late_result(status.call, tool, status.status, status.content))
            )

    def send(self) -> None:
        self.items, self.answers, self.arrivals = self.everything, {}, []
        self.sent = len(self.items)

    def reply(self, content: tuple[ReplyPart, ...]) -> None:
        self.items += _as_sent_back(content)
        self.read = len(self.items)
        self.answers |= {p.id: ResultItem(p.wire_id, ()) for p in content if isinstance(p, ToolCall)}
        if not self.sent:  # The prefix changed during the request.
            self.new_prefix()

    def begin_with(self, history: Sequence[ChatMessage]) -> None:
        self.items = list(_imported(history))
        if self.items and not isinstance(self.items[0], UserItem):
            self.items.insert(0, UserItem((Text(wording.BEGINS),)))
        self.read = len(self.items)
        self.new_prefix()

    def summarise(self, cut: int, texts: Sequence[str]) -> None:
        self.items[:cut] = [UserItem(tuple(map(Text, texts)))]
        self.read -= cut - 1
        self.new_prefix()

    def mask(self, masking: Masking) -> None:
        for index, stub in zip(masking.items, masking.stubs, strict=True):
            self.items[index] = _holding(self.items[index], [Text(stub)])
        self.new_prefix()

    def repair(self, repair: Repair) -> None:
        to_drop, position = len(self.files) - repair.keep, count()

        def repaired(part: Any) -> Any:
            match repair.kind, part:
                case "reasoning", Opaque():
                    return None
                case "images", _ if isinstance(part, Attachment) and next(position) < to_drop:
                    return Text(wording.file_removed(part, repair.recall))
                case "clip", Text():
                    return Text(clip(part.text, repair.keep))
                case "clip", ToolCall() if count_tokens(part.arguments) > repair.keep:
                    short = clip(part.arguments, repair.keep // 2)
                    return evolve(part, arguments=wording.wrapped("shortened_arguments", short))
            return part

        self.new_prefix(repaired)

    def new_prefix(self, change: Callable[[Any], Any] = lambda part: part) -> None:
        """Reasoning that was signed for the old prefix goes."""

        def changed(item: Any) -> Any:
            return _holding(item, list(filter(None, map(change, unsigned(item).content))))

        self.items = list(map(changed, self.items))
        self.answers = {call: changed(item) for call, item in self.answers.items()}
        self.arrivals = list(map(changed, self.arrivals))
        self.sent = 0


def unsigned(item: Item) -> Item:
    return _holding(item, [part for part in item.content if not (isinstance(part, Opaque) and part.signed)])


def is_blank(part: Part | ReplyPart) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def _holding(item: Item, parts: list[Any]) -> Item:
    return item if tuple(parts) == item.content else evolve(cast(Any, item), content=tuple(parts))


def _as_sent_back(content: Sequence[ReplyPart]) -> list[AssistantItem]:
    """Blank text goes, and calls are made legal. A reply with neither text nor a call leaves no item."""
    parts = [_legal(part) if isinstance(part, ToolCall) else part for part in content if not is_blank(part)]
    return [AssistantItem(tuple(parts))] if any(not isinstance(part, Opaque) for part in parts) else []


def _legal(call: ToolCall) -> ToolCall:
    try:
        arguments.parsed(call.arguments)
        text = call.arguments if call.arguments.strip() else "{}"
    except ValueError:
        text = wording.wrapped("invalid_arguments", clip(call.arguments, 200))
    return ToolCall(
        re.sub(r"[^\w-]", "_", call.name[:64], flags=re.ASCII) or "_", text, call.wire_id, call.id
    )


def _imported(history: Sequence[ChatMessage]) -> Iterator[Item]:
    """Replies in a row are joined. A call whose id is illegal or taken gets the first free `pastNNNNN`."""
    taken: set[str] = set()
    renamed: dict[str, str] = {}
    free = (f"past{number:05}" for number in count(1))

    def named(call: ToolCall) -> ToolCall:
        wire_id = call.wire_id
        while wire_id in taken or not WIRE_ID.fullmatch(wire_id):
            wire_id = next(free)
        taken.add(wire_id)
        renamed[call.wire_id] = wire_id
        return ToolCall(call.name, call.arguments, wire_id)

    for role, messages in groupby(history, lambda message: message.role):
        reply: list[ReplyPart] = []
        for message in messages:
            if role == "assistant":
                reply += [*(p for p in message.parts if isinstance(p, Text)), *map(named, message.calls)]
            elif role == "tool":
                content = message.parts or (Text(wording.NO_OUTPUT),)
                yield ResultItem(renamed.get(message.call_id, ""), content, message.failed)
            else:
                label = [Text(wording.EARLIER_SYSTEM)] * (role == "system")
                yield UserItem((*label, *wording.user_words(message.parts)))
        yield from _as_sent_back(reply)
