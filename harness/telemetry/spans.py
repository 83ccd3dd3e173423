"""OpenTelemetry spans for one open session.

- A run lasts from a message, or from other work that wakes the session, until it rests. Its parent is the
  span of whoever sent the input, which need not be the task that opened the session.
- Runs and calls follow the log, so a span reports only what is durable.
- An error's text may quote the conversation, so it counts as content.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from harness.config import AgentConfig
from harness.core.results import Result
from harness.core.state import State
from harness.core.step import Action, StartOperation
from harness.core.turns import RequestFinished
from harness.records.classes import frozen
from harness.records.content import Text, ToolCall, text_of
from harness.records.inputs import Input, Message
from harness.records.log import Commit, Compaction, Fallback, ModelResponse, Spend, ToolCallStatus, Turn
from harness.records.operations import SERVER_SUFFIX
from harness.records.requests import Failure, Reply, Request
from harness.telemetry import attributes
from harness.telemetry.attributes import Attributes
from harness.telemetry.observer import Observer, RequestObserver
from harness.util.tracing import Trace, in_trace


class SpanObserver(Observer):
    def __init__(self, session_id: str, config: AgentConfig, state: State) -> None:
        super().__init__(session_id)
        self._tracer = trace.get_tracer("harness")
        self._agent, self._content, self._state = config.name, config.settings.trace_content, state
        self._senders: dict[str, Trace] = {}
        self._caller = self._inside = context.get_current()
        """The parent of the next run, and that of requests and calls."""
        self._run: Span | None = None
        self._bill = self._bill_before_run = state.budget.bill
        self._calls = {call.id: (call.name, call.arguments) for call in state.calls.values()}
        self._running: dict[str, Span] = {}

    @contextmanager
    def submitting(self, input_id: str, trace: Trace) -> Iterator[None]:
        self._senders.setdefault(input_id, trace)
        try:
            yield
        finally:
            self._senders.pop(input_id, None)

    def acting(self, action: Action) -> AbstractContextManager[None]:
        if not isinstance(action, StartOperation) or action.operation.key.endswith(SERVER_SUFFIX):
            return super().acting(action)
        return in_trace(trace.set_span_in_context(self._call_span(action.operation.id), self._inside))

    @contextmanager
    def requesting(self, request: Request) -> Iterator[RequestObserver]:
        known = attributes.of_model(request.model) | {"harness.request.purpose": request.purpose}
        if request.max_output_tokens:
            known["gen_ai.request.max_tokens"] = request.max_output_tokens
        span = self._start("chat", str(known["gen_ai.request.model"]), known, SpanKind.CLIENT)
        if self._content and span.is_recording():
            span.set_attributes(attributes.request_content(request))
        try:
            with in_trace(trace.set_span_in_context(span, self._inside)):
                yield _RequestSpan(span, self._content)
        except BaseException as error:
            _fail(span, type(error).__name__ if isinstance(error, Exception) else "interrupted")
            raise
        finally:
            span.end()

    def committed(self, commit: Commit) -> None:
        super().committed(commit)
        for record in commit.records:
            match record:
                case Input(id=input_id, payload=payload):
                    if (sender := self._senders.get(input_id)) is not None:
                        self._caller = sender
                    if isinstance(payload, Message):
                        run = self._begin_run()
                        run.set_attribute("harness.input.id", input_id)
                        run.set_attributes(attributes.input_content(payload.content) if self._content else {})
                case Turn():
                    self._current_run()
                case Spend():
                    self._bill += record.bill
                case ModelResponse(content=content):
                    self._bill += record.bill
                    self._calls |= {p.id: (p.name, p.arguments) for p in content if isinstance(p, ToolCall)}
                case ToolCallStatus(final=True):
                    self._end_call(record)
                case Fallback(model=model, cause=cause):
                    self._current_run().add_event("harness.fallback", {"model": model, "cause": cause})
                case Compaction(tokens_left_out=tokens):
                    self._current_run().add_event("harness.compaction", {"tokens": tokens})

    def shown(self, result: Result) -> None:
        if not self._run or result.status == "working":
            return
        if result.status in ("failed", "limit_reached"):
            kind = "parked" if self._state.lifecycle.phase == "parked" else result.status
            _fail(self._run, kind, result.reason * self._content)
        elif result.status == "done" and self._content:
            self._run.set_attributes(attributes.output_content(Reply((Text(result.text),))))
        self._end_run(result.status)

    def ended(self, error: Exception | None) -> None:
        while self._running:
            _, span = self._running.popitem()
            span.set_attribute("harness.status", "unfinished")
            span.end()
        if self._run and error:
            _fail(self._run, type(error).__name__)
        self._end_run("failed" if error else "detached")

    def _start(self, operation: str, subject: str, known: Attributes, kind: SpanKind) -> Span:
        return self._tracer.start_span(
            f"{operation} {subject}".strip(), self._inside, kind, self._common(operation) | known
        )

    def _common(self, operation: str) -> Attributes:
        named: Attributes = {"gen_ai.agent.name": self._agent} if self._agent else {}
        return named | {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self.session_id}

    def _current_run(self) -> Span:
        return self._run or self._begin_run()

    def _begin_run(self) -> Span:
        links = [Link(self._run.get_span_context())] if self._run else []
        self._end_run("continued")
        known = self._common("invoke_agent") | attributes.of_model(self._state.first_model)
        name = f"invoke_agent {self._agent}".strip()
        self._run = self._tracer.start_span(name, self._caller, SpanKind.INTERNAL, known, links)
        self._inside, self._bill_before_run = trace.set_span_in_context(self._run, self._caller), self._bill
        return self._run

    def _end_run(self, status: str) -> None:
        if run := self._run:
            self._run = None
            run.set_attributes(attributes.of_bill(self._bill.since(self._bill_before_run)))
            run.set_attribute("harness.status", status)
            run.end()

    def _call_span(self, call: str) -> Span:
        if call not in self._running:
            self._current_run()
            name, arguments = self._calls[call]
            known: Attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call}
            known["gen_ai.tool.type"] = "function"
            if self._content:  # An approval or a hook may have changed them.
                latest = self._state.calls.get(call)
                known["gen_ai.tool.call.arguments"] = latest.arguments if latest else arguments
            self._running[call] = self._start("execute_tool", name, known, SpanKind.INTERNAL)
        return self._running[call]

    def _end_call(self, status: ToolCallStatus) -> None:
        span = self._call_span(status.call)
        del self._running[status.call], self._calls[status.call]
        span.set_attribute("harness.status", status.status)
        if self._content:
            span.set_attribute("gen_ai.tool.call.result", text_of(status.content))
        if status.status != "completed":
            _fail(span, "outcome_unknown" if status.unknown else status.status)
        span.end()


@frozen
class _RequestSpan(RequestObserver):
    _span: Span
    _content: bool

    def retrying(self, failure: Failure, delay: float) -> None:
        self._span.add_event("harness.retry", {"error.type": attributes.error_type(failure), "delay": delay})

    def finished(self, answer: RequestFinished, queued: float) -> None:
        span, last = self._span, answer.last
        span.set_attributes(attributes.of_bill(answer.bill) | {"harness.request.queued": queued})
        if isinstance(last, Failure):
            kind = type(answer.error).__name__ if answer.error else attributes.error_type(last)
            return _fail(span, kind, last.message * self._content)
        span.set_attribute("gen_ai.response.finish_reasons", (attributes.finish_reason(last),))
        return span.set_attributes(attributes.output_content(last) if self._content else {})


def _fail(span: Span, kind: str, description: str = "") -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, description or None)
