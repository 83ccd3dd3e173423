"""Checks a history that a program brings, and converts it to `ChatMessage`s."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, get_args

from attrs import evolve

from harness.core.items import is_blank
from harness.errors import InputError
from harness.records.content import Attachment, Text, ToolCall
from harness.records.messages import ChatMessage, Role
from harness.records.text import well_formed

History: TypeAlias = Sequence[ChatMessage | Mapping[str, Any]]

MAX_MESSAGES = 100_000
MAX_CHARACTERS = 20_000_000


def check_history(history: History | None) -> tuple[ChatMessage, ...]:
    """Return the messages, with each reply's results in the order of its calls. Raises `InputError`."""
    if history is None:
        return ()
    if not isinstance(history, list | tuple):
        raise InputError(f"a history is a list of messages, not {type(history).__name__}")
    if len(history) > MAX_MESSAGES:
        raise InputError(f"the history has {len(history):,} messages, and the limit is {MAX_MESSAGES:,}")
    return tuple(_paired(_converted(history)))


def _converted(history: Iterable[object]) -> Iterator[tuple[int, ChatMessage]]:
    from harness.history.formats import messages_of

    size = 0
    for index, entry in enumerate(history):
        try:
            messages = [_checked(each) for each in messages_of(entry)]
        except (InputError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"history[{index}]: {error}") from error
        for message in messages:
            size += len(message.text) + sum(len(call.arguments) for call in message.calls)
            if size > MAX_CHARACTERS:
                raise InputError(f"history[{index}]: a history may have only {MAX_CHARACTERS:,} characters")
            if message.content or message.role == "tool":
                yield index, message


def _paired(messages: Iterable[tuple[int, ChatMessage]]) -> Iterator[ChatMessage]:
    """Calls may be spread over adjacent assistant messages. Their results must come next, in any order."""
    made_at: dict[str, int] = {}
    results: dict[str, ChatMessage] = {}
    for index, message in messages:
        if message.role == "tool":
            if message.call_id not in made_at or message.call_id in results:
                raise InputError(f"history[{index}]: no call {message.call_id!r:.80} waits for this result")
            results[message.call_id] = message
            if len(results) == len(made_at):
                yield from (results[call] for call in made_at)
                made_at, results = {}, {}
        elif made_at and (results or message.role != "assistant"):
            break
        else:
            for call in message.calls:
                if call.wire_id in made_at:
                    raise InputError(f"history[{index}]: two calls have the id {call.wire_id!r:.80}")
                made_at[call.wire_id] = index
            yield message
    for call_id, index in made_at.items():
        if call_id not in results:
            raise InputError(f"history[{index}]: the call {call_id!r:.80} is not followed by its result")


def _checked(message: ChatMessage) -> ChatMessage:
    if message.role not in get_args(Role):
        raise ValueError(f"the role is {message.role!r:.80}, not system, developer, user, assistant or tool")
    allowed = Text | ToolCall if message.role == "assistant" else Text | Attachment
    for part in message.content:
        if not isinstance(part, allowed):
            raise ValueError(f"a message from the {message.role} cannot hold a {type(part).__name__}")
        if isinstance(part, Attachment) and part.data is None:
            raise ValueError("a file must hold its bytes: make it with harness.image or harness.document")
    # Our own call ids are numbered within one session, so they would clash with this one's.
    parts = (evolve(part, id="") if isinstance(part, ToolCall) else part for part in message.content)
    content = tuple(part for part in parts if not is_blank(part))
    return ChatMessage(message.role, content, well_formed(message.call_id), bool(message.failed))
