"""Exports a stored session's sizes and durations as a workload. No text is exported."""

from contextlib import aclosing

from attrs import define, field

from benchmarks.cost.workload import Call, Step, Workload, WorkloadError
from harness.core.fold import apply
from harness.core.items import content_tokens
from harness.core.prompts import without_preamble
from harness.core.state import State
from harness.protocols import Input, Record, Store, ToolCall
from harness.records.inputs import Approval, Message
from harness.records.log import ModelResponse, ToolCallStatus, Turn
from harness.records.operations import Transition
from harness.records.text import count_tokens


@define
class _Call:
    number: int
    since: float
    """The call's start time. If none is logged, as in a fork, the time of its approval or its reply."""
    started: bool = False
    ended: float | None = None
    tokens: int = 0


@define
class _Turn:
    at: float
    typed: int
    waited: float
    results: set[int]
    """The results that first appear in this turn."""
    early: bool
    """Whether a call was still running."""
    reply: ModelResponse = field(init=False)
    seconds: float = field(init=False)
    calls: list[_Call] = field(init=False)


@define
class _Reader:
    state: State = field(factory=State)
    calls: dict[str, _Call] = field(factory=dict)
    turns: list[_Turn] = field(factory=list)
    prompt_tokens: int = 0
    _typed: int = 0
    _waited: float = 0.0
    _results: set[int] = field(factory=set)
    _quiet_since: float | None = None
    _turn: _Turn | None = None

    def read(self, record: Record, at: float) -> None:
        at_rest = not self.state.working
        apply(self.state, record, at)
        match record:
            case Input(payload=Message() | Approval() as payload):
                self._typed += content_tokens(payload.content) if isinstance(payload, Message) else 0
                if (
                    isinstance(payload, Approval)
                    and (call := self.calls.get(payload.call))
                    and not call.started
                ):
                    call.since = at
                if at_rest and self._quiet_since is not None:
                    self._waited, self._quiet_since = self._waited + at - self._quiet_since, at
            case Turn(summarise=None):
                self._turn = _Turn(at, self._typed, self._waited, set(self._results), bool(self.state.calls))
            case ModelResponse(answered=True) if self._turn:
                self._answered(self._turn, record, at)
            case ModelResponse():
                self._turn = None
            case Transition(status="awaiting") if not (call := self.calls[record.id]).started:
                call.since, call.started = at, True
            case ToolCallStatus(final=True):
                call = self.calls[record.call]
                call.ended, call.tokens, self._quiet_since = at, content_tokens(record.content), at
                self._results.add(call.number)

    def _answered(self, turn: _Turn, reply: ModelResponse, at: float) -> None:
        turn.reply, turn.seconds, turn.calls = reply, at - turn.at, []
        for part in reply.content:
            if isinstance(part, ToolCall):
                self.calls[part.id] = _Call(len(self.calls), at)
                turn.calls.append(self.calls[part.id])
        self._turn, self._quiet_since = None, at
        if turn.early and not (turn.calls or turn.typed):
            return  # The model only went back to sleep, so the policy caused this turn.
        if not self.turns:
            usage, setup = reply.bill.usage, self.state.setup
            reported = reply.context_tokens - usage.output - usage.reasoning - turn.typed
            ours = count_tokens(setup.instructions) - count_tokens(without_preamble(setup.instructions))
            self.prompt_tokens = max(reported, self.state.context.fixed_tokens) - ours
        self._typed -= turn.typed
        self._waited -= turn.waited
        self._results -= turn.results
        self.turns.append(turn)

    def step(self, turn: _Turn) -> Step:
        usage = turn.reply.bill.usage
        needs = tuple(sorted(turn.results)) if turn.early and not turn.typed else None
        return Step(
            user_wait_s=round(max(turn.waited, 0), 3) if needs is None else 0,
            user_tokens=turn.typed,
            model_s=round(max(turn.seconds, 0), 3),
            output_tokens=usage.output + usage.reasoning or content_tokens(turn.reply.content),
            reasoning_tokens=usage.reasoning,
            calls=tuple(Call(self._run_time(call), call.tokens) for call in turn.calls),
            needs=needs,
        )

    def _run_time(self, call: _Call) -> float:
        """A call that has not ended counts until the log does."""
        ended = self.state.at if call.ended is None else call.ended
        return round(max(ended - call.since, 0), 3)


async def export(store: Store, session_id: str) -> Workload:
    reader = _Reader()
    async with aclosing(store.read(session_id)) as commits:
        async for commit in commits:
            for record in commit.records:
                reader.read(record, commit.at)
    if not reader.turns:
        raise WorkloadError(f"session {session_id} has no answered turn")
    try:
        return Workload(reader.prompt_tokens, tuple(map(reader.step, reader.turns)))
    except ValueError as error:
        raise WorkloadError(f"session {session_id} cannot be a workload: {error}") from error
