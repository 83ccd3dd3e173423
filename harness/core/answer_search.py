"""Finds the answer to one message in a log that may hold later messages and their answers.

The answer is the model's last whole reply before it is shown another message. If calls that it made for this
message are unfinished by then, it is the first whole reply after their results. Older calls do not count.
Where the agent had a validator, a reply counts only if that has accepted it.
"""

from collections.abc import Callable

from attrs import evolve, field

from harness.core.billing import charge_to, may_owe_more
from harness.core.fold import apply
from harness.core.prompts import is_call_in_text
from harness.core.results import Result, result_of
from harness.core.state import State
from harness.records.classes import define
from harness.records.content import ToolCall, text_of
from harness.records.inputs import Input, Message
from harness.records.log import (
    AnswerAccepted,
    Commit,
    Fork,
    ModelResponse,
    Notice,
    Record,
    ToolCallStatus,
    Turn,
)
from harness.records.usage import Bill

_SUPERSEDED = "a later message came before this one was answered"


@define
class AnswerSearch:
    """Fed a log in order, until `complete`."""

    input_id: str
    accepts: Callable[[str], bool]
    """Whether a reply's text has the form that an answer must have."""
    _bill: Bill = field(default=Bill(), init=False)
    finished: bool = False
    _state: State = field(factory=State)
    _own: Result | None = None
    """The result as it stood when the next message came."""
    _text: str | None = None
    _cut_text: str = ""
    _rejected: bool = False
    _unchecked: str | None = None
    _sent: bool = False
    _later_waits: bool = False
    _later_sent: bool = False
    _calls: set[str] = field(factory=set)
    _results_unread: bool = False

    @property
    def complete(self) -> bool:
        """Whether no later record can change the answer or its cost."""
        return self.finished and not may_owe_more(self.input_id, self._state)

    def add(self, commit: Commit) -> None:
        for record in commit.records:
            if not self.finished:
                self._add(record)
            if isinstance(record, Fork):
                self._bill = Bill()
            elif bill := charge_to(self.input_id, self._state, record):
                self._bill += bill
            apply(self._state, record, commit.at)

    def result(self, latest: Result) -> Result | None:
        """This message's result, with the totals of `latest`, or `None` if the work on it goes on."""
        if self._text is None and not self.finished:
            return None
        own = self._own or result_of(latest.session_id, self._state, "working")
        settled = evolve(
            latest, approvals=(), running=(), unknown=own.unknown, cut=own.cut, earlier_text=own.earlier_text
        )
        settled = evolve(settled, message_usage=self._bill.usage, message_cost=self._bill.cost)
        if self._text is None:
            return evolve(settled, status="stopped", text="", reason=_SUPERSEDED)
        return evolve(settled, status="done", text=self._text, reason="")

    def _add(self, record: Record) -> None:
        state = self._state
        if self.input_id not in state.input_ids:
            return
        match record:
            case Notice(reason="interrupted"):
                self._own, self.finished = self._own or result_of("", state, "working"), True
            case Input(payload=Message()):
                self._own = self._own or result_of("", state, "working")
                self._later_waits = self._sent
                self.finished = state.lifecycle.phase == "stopped"
            case AnswerAccepted() if self._unchecked is not None:
                self._text, self._rejected, self.finished = self._unchecked, False, self._later_sent
            case Turn(summarise=None):
                self._later_sent |= self._later_waits
                self.finished = self._later_sent and (self._text is not None or self._rejected)
                self._sent, self._results_unread = True, False
            case ToolCallStatus(final=True) if record.call in self._calls:
                self._calls.remove(record.call)
                self._results_unread = True
            case ModelResponse(answered=True) if (
                self._sent and state.turn.current and not state.turn.current.summarise
            ):
                self._reply(record)

    def _reply(self, reply: ModelResponse) -> None:
        said = text_of(reply.content)
        made = {part.id for part in reply.content if isinstance(part, ToolCall)}
        text = self._cut_text + said
        self._cut_text = text if reply.stop == "length" and not made else ""
        self._calls |= made
        whole = reply.stop == "end" and bool(said.strip()) and not (self._calls or self._results_unread)
        whole &= not (self._state.setup.tools and is_call_in_text(said))
        self._rejected = whole and not self.accepts(text)
        self._text, self._unchecked = text if whole and not self._rejected else None, None
        if self._state.setup.validates:
            self._text, self._unchecked, self._rejected = None, self._text, whole
        self.finished = self._later_sent and self._text is not None
