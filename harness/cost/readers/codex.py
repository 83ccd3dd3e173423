"""Codex's rollouts.

A reply's items are followed by a `token_count`, which is sent again whenever the rate limits change. Its
input includes the cache's reads and writes, and its output the reasoning. Newer versions first write the same
usage in a `token_usage_record`, which is the only count of a server's summary, or of a reply whose calls
never ended. A fork may begin with a copy of its parent's records, all stamped with the time of the fork.
"""

import json
import re
from contextlib import suppress
from typing import Any

from harness.cost.conversation import Conversation
from harness.cost.entries import Entry, Log
from harness.cost.readers.common import count, moment, settle, string, text_and_images, thought
from harness.records.usage import Usage

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_NO_USAGE = ("world_state", "inter_agent_communication", "inter_agent_communication_metadata")
_OTHER_ITEMS = ("web_search_call", "image_generation_call", "ghost_snapshot", "compaction")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
"""A version 7 UUID begins with its time."""
_POLL_IN_CODE = re.compile(r'tools\.write_stdin\([^)]{0,100}chars"?: ?""')
_COPY_GAP = 1.0
"""Seconds. Where ids do not tell, a fork's copy ends at the first pause this long."""


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in _TYPES and isinstance(record.get("payload"), dict)


class Codex:
    def __init__(self, *, quotes: bool) -> None:
        self.log = Log("codex")
        self._talk = Conversation(self.log, quotes=quotes)
        self._session: str | None = None
        self._provider = self._model = self._turn = ""
        self._copying = self._premium = False
        self._total: Usage | None = None
        self._recorded: Usage | None = None
        """The usage of a `token_usage_record` that no `token_count` has repeated yet."""
        self._reply: Entry | None = None
        self._turns: list[Entry | None] = []
        """Where the conversation stood before each of the user's messages."""
        self._at = 0.0

    def read(self, record: dict[str, Any]) -> None:
        before, self._at = self._at, moment(record, self._at)
        if self._at - before > _COPY_GAP and not _ORDERED_ID.match(self._turn):
            self._copying = False
        match record.get("type"), record.get("payload"):
            case "session_meta", dict(meta):
                self._begin(meta)
            case "turn_context", dict(context):
                self._model = string(context.get("model")) or self._model
                self._enter_turn(context)
            case "event_msg", dict(event):
                self._event(event)
            case "response_item", dict(item):
                self._item(item)
            case "token_usage_record", dict(response):
                self._record(string(response.get("response_id")), _usage(response["usage"]))
            case "compacted", dict(summary):
                self._compacted(summary)
            case kind, _:
                self.log.unknown += kind not in _NO_USAGE

    def finish(self) -> None:
        settle(self.log)

    def _begin(self, meta: dict[str, Any]) -> None:
        if self._session is None:
            self._session, self._provider = string(meta.get("id")), string(meta.get("model_provider"))
            self._copying = bool(meta.get("forked_from_id"))
            self._talk.subagent = isinstance(source := meta.get("source"), dict) and "subagent" in source
            self.log.agents.add(self._session)

    def _enter_turn(self, payload: dict[str, Any]) -> None:
        self._turn = string(payload.get("turn_id"))
        if _ORDERED_ID.match(self._turn) and self._turn[:13] >= (self._session or "")[:13]:
            self._copying = False

    def _event(self, event: dict[str, Any]) -> None:
        """Most events repeat an item for the screen, so those that are not listed here are not unknown."""
        match event:
            case {"type": "token_count", "info": dict(info)}:
                self._count(_usage(info["total_token_usage"]), _usage(info["last_token_usage"]))
            case {"type": "task_started" | "turn_started" | "turn_aborted"}:
                self._reply = None
                self._enter_turn(event)
            case {"type": "user_message"}:
                self._turns.append(self._talk.tip)
            case {"type": "thread_rolled_back", "num_turns": int(turns)} if turns > 0 and self._turns:
                self._talk.tip = self._turns[-min(turns, len(self._turns))]
                del self._turns[-turns:]
            case {"type": "thread_settings_applied", "thread_settings": dict(settings)}:
                self._premium = settings.get("service_tier") in ("priority", "fast")
            case {"type": "collab_agent_spawn_end", "new_thread_id": str(agent)} if not self._copying:
                self.log.spawned.add(agent)

    def _record(self, response: str, usage: Usage) -> None:
        self._charge(response or str(self._at), usage)
        self._recorded, self._reply = usage, None

    def _count(self, total: Usage, last: Usage) -> None:
        repeated, self._total = total == self._total, total
        if repeated or not last.total:
            return
        recorded, self._recorded = self._recorded, None
        if last != recorded:
            self._charge(f"{total.prompt}/{total.cached}/{total.total}", last)

    def _charge(self, key: str, usage: Usage) -> None:
        bare = self._reply is None or bool(self._reply.usage.total)
        if bare:
            self._reply = None
        entry = self._open()
        entry.key = f"{self._session}/{key}"
        entry.usage, entry.provider, entry.model = usage, self._provider, self._model
        entry.premium = self._premium
        if not bare:  # Otherwise the reply's items follow their count, as in early versions.
            self._reply = None

    def _compacted(self, summary: dict[str, Any]) -> None:
        """A summary that the model wrote in the open is its last reply. The server's may have no usage."""
        tip, self._reply, self._talk.compacted = self._talk.tip, None, True
        self._talk.told("", self._at)
        named = f"{self._session}/{summary.get('compaction_response_id')}"
        if tip and (tip.key == named or (summary.get("message") and not tip.calls)):
            tip.role, self._talk.tip = "summary", tip.parent
        elif not self._copying:
            self.log.unreported.add(f"{tip.key if tip else self._session}/summary")

    def _open(self) -> Entry:
        if self._reply is None:
            self._reply = self._talk.request(f"{self._session}/{self._at}", self._at)
            self._reply.copied = self._copying
        return self._reply

    def _item(self, item: dict[str, Any]) -> None:
        kind, call_id = item.get("type"), string(item.get("call_id"))
        if kind in _RESULTS or kind == "agent_message" or item.get("role", "assistant") != "assistant":
            if self._reply and self._reply.usage.total:
                self._reply = None
            content = item.get("output", item.get("content"))
            text, images = text_and_images(content.get("content") if isinstance(content, dict) else content)
            if kind in _RESULTS:
                self._talk.returned(call_id, text, self._at, extra=images)
            else:
                self._talk.told(text, self._at, extra=images)
        elif kind in ("message", "reasoning", *_CALLS):
            entry = self._open()
            entry.ended = self._at
            if kind == "message":
                self._talk.said(entry, text_and_images(item.get("content"))[0])
            elif kind == "reasoning":
                thought(entry, "")
            else:
                self._call(entry, call_id, item)
        else:
            self.log.unknown += kind not in _OTHER_ITEMS

    def _call(self, entry: Entry, call_id: str, item: dict[str, Any]) -> None:
        tool = string(item.get("name") or item["type"].removesuffix("_call"))
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        if item["type"] == "function_call":
            with suppress(ValueError):  # A model may write anything.
                arguments = json.loads(string(arguments))
        prefix = "mcp__" if string(item.get("namespace")).startswith("mcp__") else ""
        self._talk.called(entry, call_id, prefix + tool, arguments).polls = _polls(tool, arguments)


def _polls(tool: str, arguments: object) -> bool:
    match tool, arguments:
        case "write_stdin", dict(given):
            return not given.get("chars")
        case "wait", {"cell_id": _}:
            return True
        case "exec", str(code):
            return code.count("tools.") == 1 and bool(_POLL_IN_CODE.search(code))
    return False


def _usage(counts: dict[str, Any]) -> Usage:
    prompt, output = count(counts.get("input_tokens")), count(counts.get("output_tokens"))
    cached = min(prompt, count(counts.get("cached_input_tokens")))
    written = min(prompt - cached, count(counts.get("cache_write_input_tokens")))
    reasoning = min(output, count(counts.get("reasoning_output_tokens")))
    return Usage(prompt - cached - written, cached, written, output - reasoning, reasoning)
