"""An imported history. It enters the context as if the model had seen it: nothing in it runs, or is news."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import count

from attrs import evolve

from harness.core import prompts
from harness.core.context import Context
from harness.core.items import replayable
from harness.records.codec import encode
from harness.records.content import WIRE_ID, ReplyPart, Text, ToolCall
from harness.records.messages import ChatMessage
from harness.records.requests import Item, ResultItem, UserItem
from harness.records.text import dumps


def digest(history: Sequence[ChatMessage]) -> str:
    """Identifies a history, so that a repeat is recognised. An empty one gives ""."""
    return hashlib.sha256(dumps([encode(each) for each in history])).hexdigest() if history else ""


def load(context: Context, history: Sequence[ChatMessage]) -> None:
    """Fill an empty context. In `history`, the results of a reply follow it, in the order of its calls."""
    context.items = list(_items(history))
    if context.items and not isinstance(context.items[0], UserItem):  # Providers want a user to begin.
        context.items.insert(0, UserItem((Text(prompts.HISTORY_BEGINS),)))
    context.delivered = len(context.items)
    context.rewrite()


def result_ids(history: Sequence[ChatMessage]) -> Iterator[str]:
    """The id that each result has on the wire, in order."""
    return (item.wire_id for item in _items(history) if isinstance(item, ResultItem))


def _items(history: Sequence[ChatMessage]) -> Iterator[Item]:
    taken: set[str] = set()
    spare = (wire_id for number in count(1) if (wire_id := f"past{number:05}") not in taken)
    renamed: dict[str, str] = {}
    reply: list[ReplyPart] = []
    for message in (*history, None):
        if message and message.role == "assistant":
            reply += (part for part in message.parts if isinstance(part, Text))
            for call in message.calls:
                legal = WIRE_ID.fullmatch(call.wire_id) and call.wire_id not in taken
                renamed[call.wire_id] = wire_id = call.wire_id if legal else next(spare)
                taken.add(wire_id)
                reply.append(ToolCall(call.name, call.arguments, wire_id))
            continue
        if item := replayable(tuple(reply)):
            yield item
        reply = []
        if message:
            yield _item(evolve(message, call_id=renamed.get(message.call_id, "")))


def _item(message: ChatMessage) -> Item:
    if message.role == "tool":
        return ResultItem(message.call_id, message.parts or (Text(prompts.NO_OUTPUT),), message.failed)
    label = (Text(prompts.EARLIER_SYSTEM),) if message.role == "system" else ()
    return UserItem((*label, *prompts.from_user(message.parts)))
