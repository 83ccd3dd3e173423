"""Converts an Unreal Agent log to our records, through the same fold and decisions as a live session.

Every call ends in the import, so that no resume can start one. A fault in the log raises `ValueError`.
"""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.cli.importing import source
from harness.cli.importing.results import as_text, outcome_of
from harness.cli.terminal import complain
from harness.core import calls, compaction, prompts
from harness.core.state import State
from harness.core.step import MachineConfig, StepBuilder
from harness.records import inputs, log
from harness.records.content import ReplyPart, Text, ToolCall
from harness.records.operations import Operation, Outcome, Transition
from harness.records.requests import Failure, StopReason
from harness.records.settings import Settings
from harness.records.text import clip
from harness.records.usage import Bill, Usage
from harness.tools.registry import BUILT_IN, built_in_tools
from harness.tools.skills import skill_tool

KEPT_TOKENS = 20_000
"""How much of the newest turns Unreal Agent leaves out of a summary."""
UNLIMITED = 10**12
STOPS: dict[str, StopReason] = {"complete": "end", "max_output_tokens": "length", "refused": "refusal"}
NOTHING_NEW = "[harness] Go on."
LEFT_BEHIND = "No result: it stayed in the log that this session was forked from."


class Conversion:
    def __init__(self, session: str, began: float, new_id: Callable[[], str]) -> None:
        self.session = session
        self.remarks: list[str] = []
        settings = Settings(max_result_tokens=UNLIMITED, context_window=UNLIMITED)
        config = MachineConfig(session_id=session, settings=settings)
        self._state = State()
        self._step = StepBuilder(self._state, config, round(began, 3))
        self._log, self._new_id = self._step.log, new_id
        self._sequence = self._answered = 0
        self._turn: source.Turn | None = None
        """The source turn that awaits a response."""
        self._calls: dict[tuple[str, str], str] = {}
        """Maps a source turn id and call id to our call id."""
        self._waits: dict[str, list[str]] = {}
        """Maps our call id to its operations."""
        self._owners: dict[str, str] = {}
        """Maps an operation to its call."""
        self._operations: dict[str, source.Operation] = {}
        """The last snapshot of each one whose end no status has recorded."""
        self._replies: list[tuple[int, int]] = []
        """For each reply in the context: its place there, and by how many tokens its turn grew that."""
        self._tokens = 0
        self._used_skills = False
        self._log(log.Created(hashlib.sha256(session.encode()).hexdigest()[:32], new_id()))
        self._log(_setup("unknown", skills=False))

    def commits(self) -> Iterator[log.Commit]:
        if commit := self._step.take_commit():
            yield commit

    def add(self, entry: source.Entry) -> None:
        if entry.operation and entry.operation.id in self._operations:
            self._operations[entry.operation.id] = entry.operation
        if not (item := entry.item):
            return
        self._sequence += 1
        if item.sequence != self._sequence:
            raise ValueError(f"item {item.sequence} stands where item {self._sequence} should")
        self._step.now = max(self._step.now, round(item.recorded_at.timestamp(), 3))
        self._operations |= {operation.id: operation for operation in entry.operations or ()}
        match data := source.read(item.data, source.KINDS[item.kind]):
            case source.Input() if data.id not in self._state.input_ids:
                if payload := self._payload(data):
                    self._log(inputs.Input(data.id, payload))
            case source.Turn():
                self._begin(data)
            case source.ModelResponse():
                self._respond(data)
            case source.ToolCallStatus():
                self._status(data)
            case source.Fork():
                self._interrupt()
                for call in list(self._state.calls):
                    self._end(call, Outcome.of("failed", LEFT_BEHIND))
                self._operations.clear()
                self._log(log.Fork(data.parent_id, self._answered, self._new_id()))

    def finish(self) -> None:
        """Their model's name lacks a provider, so the last setup leaves the choice to the resume."""
        self._interrupt()
        for call in list(self._state.calls.values()):
            operations = [self._operations[key] for key in self._waits.get(call.id, ())]
            if not (operations and all(operation.ended for operation in operations)):
                self.remarks.append(f"call {call.id} ({call.name}) had not finished: its outcome is unknown")
            unknown = Outcome.of("failed", prompts.OUTCOME_UNKNOWN)
            self._end(call.id, outcome_of(operations) if operations else unknown)
        if strays := [f"{op.id} ({op.type})" for op in self._operations.values() if not op.ended]:
            self.remarks += (f"operation {each} had not finished: its outcome is unknown" for each in strays)
            self._tell(f"[harness] Operations {clip(', '.join(strays), 200)}: {prompts.OUTCOME_UNKNOWN}")
        self._log(_setup("", skills=self._used_skills))
        self._log(log.Closed("copied"))

    def _payload(self, given: source.Input) -> inputs.Payload | None:
        if given.kind == "external":
            return inputs.Message((Text(as_text(given.payload)),))
        if given.kind == "crash":
            self._interrupt()
            return inputs.Crash()
        match control := source.read(given.payload, source.Control):
            case source.Control(mode="hard"):
                return inputs.HardStop(control.reason)
            case source.Control(mode="when_idle"):
                return inputs.StopWhenIdle()
            case source.Control(mode="heartbeat"):
                return inputs.Heartbeat(as_text(control.reason))
            case source.Control(mode="settings"):
                model = control.parameters and control.parameters.model
                return inputs.Configure(model) if model else None
        self.remarks.append(f"the control input {control.mode!r:.40} has no counterpart, and is left out")
        return None

    def _tell(self, text: str) -> None:
        self._log(inputs.Input(self._new_id(), inputs.Heartbeat(text)))

    def _interrupt(self) -> None:
        self._turn = None
        if turn := self._state.turn.current:
            self._log(log.ModelResponse(turn.id, stop="interrupted", bill=Bill(unreported=1)))

    def _begin(self, turn: source.Turn) -> None:
        self._interrupt()
        self._turn, state = turn, self._state
        if state.lifecycle.phase in ("stopping", "stopped"):
            self._log(log.Closed("stopped"))
        if turn.type == "regular" and state.news:
            self._ask()
        elif turn.type == "compaction" and self._replies:
            end = len(state.context.items) - bool(state.context.slots)
            self._log(log.Turn(state.turn.last_id + 1, log.Summarise(1, end, prompts.SUMMARISE, self._cut())))

    def _ask(self) -> None:
        calls.answer_unfinished(self._step)
        self._log(log.Turn(self._state.turn.last_id + 1))

    def _cut(self) -> int:
        """Their summary says nothing of the turns that they kept, so keep those and the reply before."""
        kept = 0
        for place, tokens in reversed(self._replies):
            if (kept := kept + tokens) > KEPT_TOKENS:
                return place
        return self._replies[0][0]

    def _respond(self, given: source.ModelResponse) -> None:
        theirs, self._turn, state = self._turn, None, self._state
        if theirs is None or theirs.id != given.turn_id:
            raise ValueError(f"it answers turn {given.turn_id!r:.80}, which does not wait for an answer")
        if not state.turn.current and theirs.type == "regular":
            if not state.news:  # Every turn of ours has news.
                self._tell(NOTHING_NEW)
            self._ask()
        if state.turn.current:
            self._reply(state.turn.current, theirs.id, given.response)

    def _reply(self, turn: log.Turn, their_id: str, response: source.Response) -> None:
        state, usage = self._state, _usage(response.usage)
        bill = Bill.of(usage if usage.total else None, None)
        said = tuple(part for part in _said(response) if isinstance(part, Text) or not turn.summarise)
        their_calls = [part.wire_id for part in said if isinstance(part, ToolCall)]
        failed = not response.stop or (response.failure and response.stop != "refused")
        if failed and not their_calls:  # It may have run the calls of a response that failed.
            why = Failure("final", response.failure.message if response.failure else "")
            self._log(log.ModelResponse(turn.id, stop="failed", bill=bill, failure=why))
            return
        content, place = tuple(calls.name_calls(state, said)), len(state.context.items)
        stop = STOPS.get(response.stop, "end")
        self._log(log.ModelResponse(turn.id, content, stop, bill, None, usage.total))
        if turn.summarise:
            if state.compaction.summary and stop != "refusal":
                self._compact(turn.summarise)
            return
        self._answered += 1
        if len(state.context.items) > place:
            self._replies.append((place, max(0, usage.total - self._tokens)))
            self._tokens = usage.total
        for theirs, call in zip(their_calls, (c for c in content if isinstance(c, ToolCall)), strict=True):
            self._calls[their_id, theirs] = call.id
            self._used_skills |= call.name == "SkillUse"
            self._log(log.ToolCallStatus(call.id, "accepted"))
            key = f"{self.session}/{state.nonce}/{call.id}"
            self._log(Operation(call.id, "imported", 1, key, "report", state={}))

    def _compact(self, plan: log.Summarise) -> None:
        compaction.compact(self._step, plan)
        self._replies = [(place - plan.cut + 1, size) for place, size in self._replies if place >= plan.cut]

    def _status(self, given: source.ToolCallStatus) -> None:
        call, keys = self._calls.get((given.turn_id, given.call_id)), given.status.waiting_for or []
        if call is None:
            self.remarks.append(f"no reply made call {given.call_id!r:.80}, so its status is left out")
        elif call not in self._state.calls:
            return
        elif given.status.error or not keys:
            self._end(call, Outcome.of("failed", f"Error: {given.status.error}"))
        elif any(key not in self._operations for key in keys):
            self._end(call, Outcome.of("failed", LEFT_BEHIND))
        else:
            self._claim(call, keys)
            if not self._state.calls[call].started:
                self._log(Transition(call, "awaiting"))
            operations = [self._operations[key] for key in keys]
            if all(operation.ended for operation in operations):
                self._end(call, outcome_of(operations))

    def _claim(self, call: str, keys: list[str]) -> None:
        for key in keys:
            if self._owners.setdefault(key, call) != call:
                raise ValueError(f"two calls wait for operation {key!r:.80}")
        self._waits[call] = keys

    def _end(self, call: str, outcome: Outcome) -> None:
        for key in self._waits.pop(call, ()):
            self._operations.pop(key, None)
        if outcome.status == "canceled":
            calls.cancel(self._step, self._state.calls[call], "the session was stopped")
        calls.finish(self._step, self._state.calls[call], outcome)


def _setup(model: str, *, skills: bool) -> log.Setup:
    """Their log holds no setup, and a resume takes its tools from ours: so these are the command's."""
    tools = built_in_tools(Path(), complain, [name for name in BUILT_IN if name != "SkillUse"])
    tools += [skill_tool({})] if skills else []
    return log.Setup(model, "", tuple(tool.spec for tool in tools), launch={})


def _said(response: source.Response) -> Iterator[ReplyPart]:
    """Reasoning is left out: it is bound to a system prompt that the log does not hold."""
    for output in response.output or ():
        if output.type == "message":
            yield Text(source.read(output.data, source.Message).text)
        elif output.type == "tool_call":
            call = source.read(output.data, source.ToolCall)
            yield ToolCall(call.name, call.arguments, call.call_id)


def _usage(theirs: source.Usage) -> Usage:
    """Convert usage. The source's input and output counts include the other counts."""
    cached, written = theirs.cached_input_tokens, theirs.cache_write_input_tokens
    return Usage(
        input=max(0, theirs.input_tokens - cached - written),
        cached=cached,
        cache_write=written,
        output=max(0, theirs.output_tokens - theirs.reasoning_tokens),
        reasoning=theirs.reasoning_tokens,
    )
