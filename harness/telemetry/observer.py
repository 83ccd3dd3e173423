"""The points at which the actors report. This observer only writes to `logging`."""

import logging
from contextlib import AbstractContextManager, nullcontext

from harness.core.results import Result
from harness.core.step import Action
from harness.core.turns import RequestFinished
from harness.records.log import CacheMiss, Commit, Compaction, Fallback, Repair
from harness.records.requests import Failure, Request
from harness.util.retries import log_for_session
from harness.util.tracing import Trace

_NOTHING = nullcontext()
_REPAIRS = {
    "reasoning": (logging.INFO, "the provider refused earlier reasoning, which was dropped"),
    "images": (logging.INFO, "older images were dropped from the context"),
    "clip": (logging.WARNING, "long texts were cut to fit the model's window"),
}


class RequestObserver:
    def retrying(self, failure: Failure, delay: float) -> None:
        pass

    def finished(self, answer: RequestFinished, queued: float) -> None:
        pass


class Observer:
    def __init__(self, session_id: str) -> None:
        self.session_id = session_id

    def submitting(self, input_id: str, trace: Trace) -> AbstractContextManager[None]:
        """Wraps the delivery of an input, whose sender is in `trace`."""
        return _NOTHING

    def acting(self, action: Action) -> AbstractContextManager[None]:
        """Wraps the start of an action's task, which inherits the context."""
        return _NOTHING

    def requesting(self, request: Request) -> AbstractContextManager[RequestObserver]:
        """Wraps all the attempts at a request."""
        return nullcontext(RequestObserver())

    def committed(self, commit: Commit) -> None:
        for record in commit.records:
            match record:
                case Fallback(cause="return"):
                    log_for_session(logging.INFO, f"going back to {record.model}")
                case Fallback(cause="refusal"):  # The model's words may quote the conversation.
                    log_for_session(logging.WARNING, f"the model refused; falling back to {record.model}")
                case Fallback():
                    log_for_session(logging.WARNING, f"{record.message}; falling back to {record.model}")
                case Compaction(tokens_left_out=tokens, items_unread=unread):
                    lost = f", of which {unread:,} items were dropped unread" * bool(unread)
                    level = logging.WARNING if unread else logging.INFO
                    log_for_session(level, f"compacted about {tokens:,} tokens{lost}")
                case CacheMiss():
                    log_for_session(logging.WARNING, record.text)
                case Repair(kind=kind):
                    log_for_session(*_REPAIRS.get(kind, (logging.INFO, f"the context's {kind} were dropped")))

    def shown(self, result: Result) -> None:
        pass

    def ended(self, error: Exception | None) -> None:
        pass
