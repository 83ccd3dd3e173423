"""Reports a session's work to `logging` and, if the program has set it up, to OpenTelemetry."""

import sys

from harness.config import AgentConfig
from harness.core.state import State
from harness.telemetry.observer import Observer


def observer_for(session_id: str, config: AgentConfig, state: State) -> Observer:
    if not _tracing_is_set_up():
        return Observer(session_id)
    from harness.telemetry.spans import SpanObserver

    return SpanObserver(session_id, config, state)


def _tracing_is_set_up() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    # Libraries import the API too, so its presence alone does not mean that anything is recorded.
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
