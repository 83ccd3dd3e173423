"""The harness's own logs, which state the sizes and times that other readers must work out."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast, get_args

from attrs import astuple

from harness.core.items import content_tokens
from harness.core.prompts import without_preamble
from harness.cost.conversation import Conversation
from harness.cost.entries import Entry, Log, LoggedCall
from harness.cost.readers.common import MAX_COUNT, count, string
from harness.protocols import Bill, Input, Operation, Part, Record, Text, ToolCall
from harness.records import log as records
from harness.records.codec import decode
from harness.records.content import text_of
from harness.records.inputs import Approval, Message
from harness.records.operations import Transition
from harness.records.text import count_tokens, dumps
from harness.tools.subagent import child_id

_TAGS = frozenset(each.tag for each in get_args(Record))


def recognises(record: dict[str, Any]) -> bool:
    return record.get("format") == "harness-log"


class Own:
    """Reads a file's lines, or a store's records.

    Args:
        has_log: Whether a subagent's own log can be read. If not, its bill is taken from this one.
    """

    def __init__(self, has_log: Callable[[str], bool], session: str = "", *, quotes: bool) -> None:
        self.log = Log("harness")
        self._talk = Conversation(self.log, quotes=quotes)
        self._has_log, self._session = has_log, session
        self._nonce = self._model = self._recall = ""
        self._setup = records.Setup("", "")
        self._calls: dict[str, LoggedCall] = {}
        self._running: set[str] = set()
        self._delegated: set[str] = set()
        """The calls whose subagents have logs of their own."""
        self._entry: Entry | None = None
        self._hour = self._measured = False
        self._quiet_since = self._waited = self._at = 0.0

    def read(self, record: dict[str, Any]) -> None:
        if recognises(record):
            self._session = string(record["session"])
            return
        for seq, each in enumerate(record["records"], count(record["seq"])):
            if each["type"] in _TAGS:
                self.add(decode(each, cast(type[Record], Record)), seq, count(record["at"] * 1000) / 1000)
            else:
                self.log.unknown += 1

    def add(self, record: Record, seq: int, at: float) -> None:
        talk, key, self._at = self._talk, f"{self._nonce}/{seq}", at
        match record:
            case records.Created():
                self._nonce, talk.subagent = record.nonce, bool(record.parent_of(self._session))
                self.log.agents.add(self._session)
            case records.Fork():
                self._nonce = record.nonce
                self.log.spawned.clear()
                self.log.unreported.clear()
                for entry in self.log.entries:
                    entry.copied = True
            case records.Setup():
                self._model = self._model if record.model == self._setup.model else record.model
                self._setup = record
            case records.Fallback():
                self._model = record.model
            case records.RecallAdded():
                self._recall = record.tool.name
            case records.Compaction():
                talk.compacted = True
            case Input(payload=Message() | Approval() as payload):
                self._input(payload)
            case records.Turn():
                self._ask(record, key)
            case records.ModelResponse() if self._entry:
                self._answered(self._entry, record)
            case records.Spend() if record.call not in self._delegated:
                entry = talk.aside(key, "refresh" if record.purpose == "refresh" else "aside", at)
                entry.subagent |= record.purpose == "operation"
                self._charge(entry, record.bill, self._model if record.purpose == "refresh" else "")
            case Operation() if record.type.startswith("agent:"):
                self._calls[record.id].kind = "subagent"
                if self._has_log(child := child_id(self._session, record.key)):
                    self._delegated.add(record.id)
                    self.log.spawned.add(child)
            case Transition(status="awaiting") if record.id in self._calls and record.id not in self._running:
                self._calls[record.id].began = at
                self._running.add(record.id)
            case records.ToolCallStatus(final=True) if record.call in self._calls:
                del self._calls[record.call]
                self._running.discard(record.call)
                self._quiet_since = at
                talk.returned(record.call, text_of(record.content), at, extra=_beside_text(record.content))

    def finish(self) -> None:
        for call in self._calls.values():  # It counts until the log ends.
            call.ended = self._at

    def _input(self, payload: Message | Approval) -> None:
        if self._quiet_since and not (self._entry or self._running):
            self._waited, self._quiet_since = self._waited + self._at - self._quiet_since, self._at
        if isinstance(payload, Message):
            self._talk.told(text_of(payload.content), self._at, extra=_beside_text(payload.content))
        elif payload.call in self._calls and payload.call not in self._running:
            self._calls[payload.call].began = self._at

    def _ask(self, turn: records.Turn, key: str) -> None:
        self._hour = (turn.cache_ttl or self._setup.cache_ttl) == "1h"
        self.log.unreported.add(key)  # Until its reply is logged.
        if turn.summarise:
            self._entry = self._talk.aside(key, "summary", self._at)
            return
        entry = self._entry = self._talk.request(key, self._at)
        entry.role, entry.began, entry.early = "failed", self._at, bool(self._calls)
        entry.provider, _, entry.model = self._model.partition("/")
        entry.waited, self._waited = self._waited, 0.0

    def _answered(self, entry: Entry, reply: records.ModelResponse) -> None:
        self._entry, entry.ended = None, self._at
        self._charge(entry, reply.bill, self._model)
        if entry.role == "summary" or not reply.answered:
            return
        self._quiet_since = self._at
        entry.output = entry.logged_output or content_tokens(reply.content)
        entry.thinking = entry.usage.reasoning
        self._talk.said(entry, text_of(reply.content))
        calls = [part for part in reply.content if isinstance(part, ToolCall)]
        for call in calls:
            arguments: object = call.arguments
            with suppress(ValueError, RecursionError):  # A model may write anything.
                arguments = json.loads(call.arguments)
            self._calls[call.id] = self._talk.called(entry, call.id, call.name, arguments)
            self._calls[call.id].began = self._at
        if calls and all(call.name == self._recall for call in calls):
            entry.role = "recall"
        else:
            entry.role = "wake" if entry.early and not (calls or entry.typed) else "work"
        if entry.role == "work" and not self._measured:
            self._measured, entry.fixed = True, self._fixed(entry, reply)

    def _fixed(self, entry: Entry, reply: records.ModelResponse) -> int:
        """A replay adds the preamble itself."""
        instructions = self._setup.instructions
        tools = dumps([[tool.name, tool.description, tool.parameters] for tool in self._setup.tools])
        counted = count_tokens(instructions) + count_tokens(tools.decode())
        reported = reply.context_tokens - entry.logged_output - entry.typed
        return (
            max(reported, counted) - count_tokens(instructions) + count_tokens(without_preamble(instructions))
        )

    def _charge(self, entry: Entry, bill: Bill, model: str) -> None:
        if not all(0 <= figure <= MAX_COUNT for figure in (*astuple(bill.usage), bill.dollars)):
            raise ValueError("not a bill")
        entry.provider, _, entry.model = model.partition("/")
        entry.usage, entry.dollars = bill.usage, bill.cost
        entry.hour_writes = bill.usage.cache_write * self._hour
        if bill.unreported:
            self.log.unreported.add(entry.key)
        else:
            self.log.unreported.discard(entry.key)


def _beside_text(content: tuple[Part, ...]) -> int:
    return content_tokens(part for part in content if not isinstance(part, Text))
