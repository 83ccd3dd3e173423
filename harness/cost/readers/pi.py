"""Pi's sessions.

Each reply is one record, whose token counts do not overlap. From version 2, records form a tree through
`parentId`. A fork copies its parent's records unchanged. Summaries, the results of tools that ask a model,
and `usage` records, such as for cache refreshes, have counts too.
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
                self._message(record["message"])
            case "usage":
                self._aside(
                    record, record.get("id"), "refresh" if record.get("kind") == "cache_warm" else "aside"
                )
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

    def _message(self, message: dict[str, Any]) -> None:
        text, images = text_and_images(message.get("content"))
        match message["role"]:
            case "assistant":
                self._reply(message, text)
            case "toolResult":
                self._talk.returned(string(message.get("toolCallId")), text, self._at, extra=images)
                if message.get("usage"):
                    self._aside(message, message.get("toolCallId"), "aside")
            case "user" | "system" | "custom" | "hookMessage":
                self._talk.told(text, self._at, extra=images)
            case "bashExecution":
                if not message.get("excludeFromContext"):
                    self._talk.told(string(message.get("command")) + string(message.get("output")), self._at)
            case _:
                self.log.unknown += 1

    def _aside(self, record: dict[str, Any], name: object, role: Role) -> None:
        entry = self._talk.aside(f"{self._at}/{string(name)}", role, self._at)
        entry.provider, entry.model = string(record.get("provider")), string(record.get("model"))
        _charge(entry, record["usage"])

    def _reply(self, message: dict[str, Any], text: str) -> None:
        """A record's id has 32 bits and changes when an old log is migrated, so it makes no key."""
        entry = self._talk.request(f"{self._at}/{count(message.get('timestamp'))}", self._at)
        entry.provider = string(message.get("provider"))
        entry.model = string(message.get("responseModel") or message.get("model"))
        _charge(entry, message.get("usage") or {})
        entry.key += f"/{entry.usage.total}"
        self._talk.said(entry, text)
        for block in message["content"]:
            match block:
                case {"type": "thinking"}:
                    thought(entry, block.get("thinking"))
                case {"type": "toolCall", "id": str(call_id), "name": str(tool)}:
                    self._talk.called(entry, call_id, tool, block.get("arguments"))


def _charge(entry: Entry, usage: dict[str, Any]) -> None:
    output = count(usage.get("output"))
    reasoning = min(output, count(usage.get("reasoning")))
    prompt = (count(usage.get(name)) for name in ("input", "cacheRead", "cacheWrite"))
    entry.usage = Usage(*(*prompt, output - reasoning, reasoning))
    entry.hour_writes = count(usage.get("cacheWrite1h"))
    dollars = (usage.get("cost") or {}).get("total") or 0
    entry.dollars = float(dollars) if 0 < dollars < math.inf else None
