"""A session as a trajectory in ATIF, the Agent Trajectory Interchange Format that Harbor reads.

ATIF keeps a result in the step that made its call. So one that came after a placeholder follows that
placeholder there, and `extra.after_step` says how far the session had come by then.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, TypeAlias

from attrs import asdict

from harness.core.arguments import parse_arguments
from harness.core.fold import apply
from harness.core.state import State
from harness.errors import ToolError
from harness.records.content import Opaque, Part, ReplyPart, Text, ToolCall, text_of
from harness.records.inputs import Crash, Heartbeat, Input, Message, Note
from harness.records.log import (
    Commit,
    Compaction,
    Fork,
    Halt,
    ModelResponse,
    Notice,
    Record,
    Setup,
    ToolCallStatus,
)
from harness.records.messages import ChatMessage
from harness.records.usage import Bill

Json: TypeAlias = dict[str, Any]


def trajectory(session_id: str, commits: Iterable[Commit]) -> Json:
    """The totals are the session's: they count cache refreshes and subagents, and not a fork's parent."""
    steps = _Steps()
    for commit in commits:
        for record in commit.records:
            steps.add(record, commit.at)
    state = steps.state
    totals = {f"total_{name}": value for name, value in _metrics(state.budget.bill).items()}
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": session_id,
        "agent": {
            "name": "harness",
            "version": version("trio-harness"),
            "model_name": state.model,
            "tool_definitions": [{"type": "function", "function": asdict(t)} for t in state.setup.tools],
        },
        "steps": steps.steps,
        "final_metrics": totals | {"total_steps": len(steps.steps), "extra": _details(state.budget.bill)},
        "extra": {"closed": state.closed},
    }


class _Steps:
    def __init__(self) -> None:
        self.state = State()
        self.steps: list[Json] = []
        self._results: dict[str, list[Json]] = {}
        """By call: the results of the step that made it."""

    def add(self, record: Record, at: float) -> None:
        state = self.state
        turn, instructions = state.turn.current, state.setup.instructions
        apply(state, record, at)
        match record:
            case Setup() if record.instructions != instructions or not self.steps:
                self._step("system", record.instructions)
            case Input(payload=Message(content=content, history=history)):
                self._history(history)
                self._step("user", _words(content))
            case Input(payload=Heartbeat(text=text)):
                self._step("system", text, event="heartbeat")
            case Input(payload=Note(text=text)):
                self._step("system", text, event="note")
            case Input(payload=Crash()):
                self._step("system", "", event="crash")
            case Notice(text=text) | Halt(message=text):
                self._step("system", text, event=record.tag)
            case ModelResponse() if turn:
                self._reply(record, turn.purpose)
            case ToolCallStatus() if record.content:
                extra = {"status": record.status, "after_step": len(self.steps)}
                result = {"source_call_id": record.call, "content": _words(record.content), "extra": extra}
                self._results[record.call].append(result)
            case Compaction():
                self._step(
                    "system", record.opening + state.compaction.summary + record.closing, event=record.tag
                )
            case Fork():
                for step in self.steps:
                    step["is_copied_context"] = True

    def _step(self, source: str, message: str, **extra: str) -> Json:
        timestamp = datetime.fromtimestamp(self.state.at, UTC).isoformat(timespec="milliseconds")
        step = {"step_id": len(self.steps) + 1, "timestamp": timestamp, "source": source, "message": message}
        self.steps.append(step | {"extra": extra} if extra else step)
        return self.steps[-1]

    def _history(self, history: Iterable[ChatMessage]) -> None:
        results: dict[str, list[Json]] = {}
        for message in history:
            text = _words(message.parts)
            if message.role == "tool":
                results[message.call_id].append({"source_call_id": message.call_id, "content": text})
                continue
            step = self._step("agent" if message.role == "assistant" else message.role, text)
            step["is_copied_context"] = True
            if message.calls:
                step["tool_calls"] = [_call(call) | {"tool_call_id": call.wire_id} for call in message.calls]
                step["observation"] = {"results": []}
                results |= {call.wire_id: step["observation"]["results"] for call in message.calls}

    def _reply(self, response: ModelResponse, purpose: str) -> None:
        failure = {"failure": response.failure.message} if response.failure else {}
        step = self._step("agent", text_of(response.content), purpose=purpose, stop=response.stop, **failure)
        step["model_name"] = self.state.model
        step["metrics"] = _metrics(response.bill) | {"extra": _details(response.bill)}
        if self.state.effort:
            step["reasoning_effort"] = self.state.effort
        if reasoning := "\n\n".join(filter(None, _reasoning(response.content))):
            step["reasoning_content"] = reasoning
        if calls := [part for part in response.content if isinstance(part, ToolCall)]:
            step["tool_calls"] = [_call(call) for call in calls]
            step["observation"] = {"results": []}
            self._results |= {call.id: step["observation"]["results"] for call in calls}


def _words(content: Iterable[Part]) -> str:
    """ATIF's images are paths, and a store's have none."""
    return "\n\n".join(
        part.text if isinstance(part, Text) else f"[{part.media_type}, sha256 {part.sha256}]"
        for part in content
    )


def _call(call: ToolCall) -> Json:
    named = {"tool_call_id": call.id, "function_name": call.name}
    try:
        return named | {"arguments": parse_arguments(call.arguments)}
    except ToolError:
        return named | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _reasoning(content: Iterable[ReplyPart]) -> Iterator[str]:
    for part in content:
        if isinstance(part, Opaque):
            yield from _readable(part.data)


def _readable(value: object, name: str = "") -> Iterator[str]:
    """The words in a provider's own block, and not its ids, signatures or encrypted content."""
    match value:
        case str() if name in ("text", "thinking", "summary", "reasoning", "reasoning_content"):
            yield value
        case dict():
            for key, member in value.items():
                yield from _readable(member, key)
        case list():
            for member in value:
                yield from _readable(member)


def _metrics(bill: Bill) -> Json:
    usage = bill.usage
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output + usage.reasoning,
        "cached_tokens": usage.cached,
        "cost_usd": bill.cost,
    }


def _details(bill: Bill) -> Json:
    return {
        "cache_write_tokens": bill.usage.cache_write,
        "reasoning_tokens": bill.usage.reasoning,
        "unreported_requests": bill.unreported,
    }
