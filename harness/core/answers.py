"""Finds the answer to one message in a log that may hold later messages and their answers."""

from collections.abc import Callable

from attrs import define, field

from harness.core.fold import apply
from harness.core.state import State
from harness.records.inputs import Input, Message
from harness.records.log import Commit, ModelResponse, Record, Turn


@define
class AnswerSearch:
    """Fed a log in order, until `finished`.

    A reply answers a message if its request held the message, and it leaves the model nothing to do but read
    later messages. `text` stays `None` if the message was stopped, and the user then moved on to another.
    """

    input_id: str
    accepts: Callable[[str], bool]
    """Whether a reply's text has the form that an answer must have."""
    text: str | None = None
    finished: bool = False
    _state: State = field(factory=State)
    _sent: bool = False

    def add(self, commit: Commit) -> None:
        for record in commit.records:
            if not self.finished:
                self._add(record, commit.at)

    def _add(self, record: Record, at: float) -> None:
        state = self._state
        logged, turn = self.input_id in state.input_ids, state.turn.current
        stopped = state.lifecycle.phase == "stopped"
        apply(state, record, at)
        match record:
            case Input(payload=Message()) if logged and stopped:
                self.finished = True
            case Turn(summarise=None):
                self._sent = logged
            case ModelResponse(stop="end") if self._sent and turn and not turn.summarise:
                idle = not state.calls and all(news.kind == "message" for news in state.news)
                if idle and self.accepts(state.answer.text):
                    self.text, self.finished = state.answer.text, True
