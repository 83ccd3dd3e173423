"""Pi's sessions.

Each reply is one record, whose token counts do not overlap. From version 2, records form a tree through
`parentId`. A fork copies its parent's records unchanged. Summaries, the results of tools that ask a model,
and `usage` records, such as for cache refreshes, have counts too. The subagent extension that comes with Pi
reports none, and keeps its subagents' messages in a result's `details`.
"""

import math
from typing import Any

from harness.cost.conversation import Conversation
from harness.cost.entries import Entry, Log, Role
from harness.cost.readers.common import count, moment, settle, string, text_and_images, thought
from harness.records.usage import Usage

_NO_USAGE = (
    "session",
    "model_change",
    "thinking_level_change",
    "custom",
    "label",
    "session_info",
    "context_edit",
)


def recognises(record: dict[str, Any]) -> bool:
    match record:
        case {"type": "session", "cwd": _} | {"type": "message", "message": {"role": _}}:
            return True
    return False


class Pi:
    def __init__(self, *, quotes: bool) -> None:
        self.log = Log("pi")
        self._talk = Conversation(self.log, quotes=quotes)
        self._quotes = quotes
        self._tips: dict[str, Entry | None] = {}
        """For each record, the reply that it is or follows."""
        self._at = 0.0

    def read(self, record: dict[str, Any]) -> None:
        talk, self._at = self._talk, moment(record, self._at)
        if "parentId" in record:
            parent = string(record["parentId"])
            talk.tip = self._tips.get(parent, talk.tip) if parent else None
        match record.get("type"):
            case "message":
                self._message(talk, record["message"])
            case "usage":
                role: Role = "refresh" if record.get("kind") == "cache_warm" else "aside"
                self._aside(talk, record, record.get("id"), role)
            case "custom_message":
                talk.told(text_and_images(record.get("content"))[0], self._at)
            case "compaction" | "branch_summary" as kind:
                talk.compacted |= kind == "compaction"
                talk.told("" if talk.compacted else string(record.get("summary")), self._at)
                summary = talk.aside(f"{kind}/{self._at}", "summary", self._at)
                summary.provider, summary.model = (
                    (talk.tip.provider, talk.tip.model) if talk.tip else ("", "")
                )
                _charge(summary, record.get("usage") or {})
            case kind:
                self.log.unknown += kind not in _NO_USAGE
        if "parentId" in record:
            self._tips[string(record.get("id"))] = talk.tip

    def finish(self) -> None:
        settle(self.log)

    def _message(self, talk: Conversation, message: dict[str, Any]) -> None:
        text, images = text_and_images(message.get("content"))
        match message["role"]:
            case "assistant":
                self._reply(talk, message, text)
            case "toolResult":
                talk.returned(string(message.get("toolCallId")), text, self._at, extra=images)
                if message.get("usage"):
                    self._aside(talk, message, message.get("toolCallId"), "aside").by_tool = True
                else:
                    self._subagents(message)
            case "user" | "system" | "custom" | "hookMessage":
                talk.told(text, self._at, extra=images)
            case "bashExecution":
                if not message.get("excludeFromContext"):
                    talk.told(string(message.get("command")) + string(message.get("output")), self._at)
            case _:
                self.log.unknown += 1

    def _subagents(self, result: dict[str, Any]) -> None:
        match result:
            case {"toolName": "subagent", "details": {"results": list(subagents)}}:
                returned = self._at
                try:
                    for subagent in subagents:
                        talk = Conversation(self.log, subagent=True, quotes=self._quotes)
                        for message in subagent.get("messages") or ():
                            self._at = count(message.get("timestamp")) / 1000 or returned
                            self._message(talk, message)
                finally:
                    self._at = returned

    def _aside(self, talk: Conversation, record: dict[str, Any], name: object, role: Role) -> Entry:
        entry = talk.aside(f"{self._at}/{string(name)}", role, self._at)
        entry.provider, entry.model = string(record.get("provider")), string(record.get("model"))
        _charge(entry, record["usage"])
        return entry

    def _reply(self, talk: Conversation, message: dict[str, Any], text: str) -> None:
        """A record's id has 32 bits and changes when an old log is migrated, so it makes no key."""
        entry = talk.request(str(count(message.get("timestamp")) or self._at), self._at)
        entry.provider = string(message.get("provider"))
        entry.model = string(message.get("responseModel") or message.get("model"))
        _charge(entry, message.get("usage") or {})
        entry.key += f"/{entry.usage.prompt}/{entry.logged_output}"
        talk.said(entry, text)
        for block in message["content"]:
            match block:
                case {"type": "thinking"}:
                    thought(entry, block.get("thinking"))
                case {"type": "toolCall", "id": str(call_id), "name": str(tool)}:
                    talk.called(entry, call_id, tool, block.get("arguments"))


def _charge(entry: Entry, usage: dict[str, Any]) -> None:
    output = count(usage.get("output"))
    reasoning = min(output, count(usage.get("reasoning")))
    prompt = (count(usage.get(name)) for name in ("input", "cacheRead", "cacheWrite"))
    entry.usage = Usage(*(*prompt, output - reasoning, reasoning))
    entry.hour_writes = count(usage.get("cacheWrite1h"))
    dollars = (usage.get("cost") or {}).get("total") or 0
    entry.dollars = float(dollars) if 0 < dollars < math.inf else None
