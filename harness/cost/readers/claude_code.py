"""Claude Code's transcripts.

Each block of a reply has a line of its own, with the reply's id and its usage so far. Lines form a tree
through `parentUuid`. A subagent's lines are marked `isSidechain`, often in a file of their own, and some
versions also wrap a part of them in the parent's `progress` lines.
"""

from typing import Any

from harness.cost.conversation import Conversation
from harness.cost.entries import Entry, Log, Role
from harness.cost.readers.common import count, moment, settle, string, text_and_images, thought
from harness.records.usage import Usage

_NO_USAGE = frozenset(
    [
        "summary",
        "system",
        "attachment",
        "progress",
        "result",
        "file-history-snapshot",
        "file-history-delta",
        "queue-operation",
        "last-prompt",
        "permission-mode",
        "mode",
        "ai-title",
        "custom-title",
        "agent-name",
        "pr-link",
        "bridge-session",
        "tag",
        "api-request",
        "api-request-blob",
        "api-request-route",
        "api-request-shape",
        "atis-latch",
        "tools-used",
        "cost-state",
    ]
)
_POLLS = ("BashOutput", "TaskOutput", "AgentOutputTool")


def recognises(record: dict[str, Any]) -> bool:
    if record.get("type") in ("user", "assistant"):
        return isinstance(record.get("message"), dict)
    return any(name in record for name in ("parentUuid", "leafUuid", "isSnapshotUpdate", "sessionId"))


class ClaudeCode:
    def __init__(self, *, quotes: bool) -> None:
        self.log = Log("claude-code")
        self._quotes = quotes
        self._conversations: dict[str, Conversation] = {}
        self._tips: dict[str, Entry | None] = {}
        """For each line, the reply that it belongs to or follows."""
        self._replies: dict[str, Entry] = {}
        self._asides: dict[str, Entry] = {}
        self._unfinished: set[Entry] = set()
        self._at = 0.0

    def read(self, record: dict[str, Any]) -> None:
        if (uuid := string(record.get("uuid"))) in self._tips:
            return
        self._at = moment(record, self._at)
        agent = (record.get("agentId") or "side") if record.get("isSidechain") else None
        talk = self._conversation(string(agent or record.get("parent_tool_use_id")))
        parent = string(record.get("parentUuid") or record.get("logicalParentUuid"))
        tip = self._tips.get(parent, talk.tip)
        if "parentUuid" in record and not parent and record.get("type") == "user":
            tip = None
        match record:
            case {"type": "user" | "assistant"}:
                tip = self._message(talk, record, tip)
            case {"type": "progress", "data": {"type": "agent_progress", "message": dict(inner)} as data}:
                self._wrapped(self._conversation(string(data.get("agentId") or "side")), inner)
            case {"type": "system", "subtype": "compact_boundary"}:
                talk.compacted = True
                self.log.unreported.add(uuid)
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}}:
                talk.told(text_and_images(prompt)[0], self._at)
            case _:
                self.log.unknown += record.get("type") not in _NO_USAGE
        if uuid:
            self._tips[uuid] = tip

    def finish(self) -> None:
        for entry in self._unfinished:  # Its count is from the start of the stream.
            entry.output = entry.said + entry.thinking + sum(call.arguments for call in entry.calls)
        settle(self.log)

    def _conversation(self, agent: str) -> Conversation:
        if agent not in self._conversations:
            self._conversations[agent] = Conversation(self.log, subagent=bool(agent), quotes=self._quotes)
            self.log.agents.add(agent)
        return self._conversations[agent]

    def _wrapped(self, talk: Conversation, record: dict[str, Any]) -> None:
        uuid = string(record.get("uuid"))
        if record.get("type") in ("user", "assistant") and uuid not in self._tips:
            tip = self._message(talk, record, talk.tip)
            self._tips.update({uuid: tip} if uuid else {})

    def _message(self, talk: Conversation, record: dict[str, Any], tip: Entry | None) -> Entry | None:
        message = record["message"]
        if record["type"] == "assistant":
            return tip if message.get("model") == "<synthetic>" else self._reply(talk, record, tip)
        if record.get("isCompactSummary"):
            talk.summarised(text_and_images(message["content"])[0], self._at)
            return tip
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block.get("type") == "tool_result":
                text, images = text_and_images(block.get("content"))
                talk.returned(string(block.get("tool_use_id")), text, self._at, extra=images)
        text, images = text_and_images(message["content"])
        if text or images:
            talk.told(text, self._at, extra=images)
        if isinstance(result := record.get("toolUseResult"), dict) and result.get("agentId"):
            self.log.spawned.add(string(result["agentId"]))
        return tip

    def _reply(self, talk: Conversation, record: dict[str, Any], tip: Entry | None) -> Entry:
        message = record["message"]
        key = string(message.get("id") or record.get("requestId") or record["uuid"])
        if (entry := self._replies.get(key)) is None:
            talk.tip = tip
            entry = self._replies[key] = talk.request(key, self._at)
            self._unfinished.add(entry)
        entry.ended = max(entry.ended, self._at)
        if message.get("stop_reason"):
            self._unfinished.discard(entry)
        self._usage(talk, entry, message)
        for block in message["content"]:
            match block:
                case {"type": "text", "text": str(text)}:
                    talk.said(entry, text)
                case {"type": "thinking" | "redacted_thinking"}:
                    thought(entry, block.get("thinking"))
                case {"type": "tool_use", "id": str(call_id), "name": str(tool)}:
                    talk.called(entry, call_id, tool, block.get("input")).polls = tool in _POLLS
        return entry

    def _usage(self, talk: Conversation, entry: Entry, message: dict[str, Any]) -> None:
        """`iterations` lists every sampling, while the total leaves out an advisor's and a summary's."""
        total = message.get("usage") or {}
        parts = total.get("iterations") or ()
        main = next((part for part in parts if part.get("type") == "message"), None)
        for index, part in enumerate(parts if main and len(parts) > 1 else [main := total]):
            key, target = f"{entry.key}/{index}", entry
            if part is not main:
                if key not in self._asides:
                    role: Role = "summary" if part.get("type") == "compaction" else "aside"
                    self._asides[key] = talk.aside(key, role, self._at)
                target = self._asides[key]
            usage = Usage(
                count(part.get("input_tokens")),
                count(part.get("cache_read_input_tokens")),
                count(part.get("cache_creation_input_tokens")),
                count(part.get("output_tokens")),
            )
            if usage.output >= target.usage.output:
                target.usage, target.model = usage, string(part.get("model") or message.get("model"))
                target.hour_writes = count(
                    (part.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
                )
                target.premium = total.get("speed") == "fast" or total.get("service_tier") == "priority"
