"""Decides when another model takes over a turn, and when the session goes back to its first.

- Each model is tried once between two replies. If all fail, and any of them only for now, the session parks.
- A change of model loses the prompt cache. So the session goes back only after a while, and only where the
  work has a seam: a new message or a compaction.
- A passing failure costs no text unread. A smaller model summarises the context in pieces, and one whose
  window cannot hold the undelivered news is passed over.
"""

from harness.core.compaction import free_tokens
from harness.core.fold import is_heartbeat_turn
from harness.core.retry import backoff
from harness.core.step import StepBuilder
from harness.core.turns import RequestFinished, why_refused
from harness.records.inputs import Compact
from harness.records.log import Fallback, FallbackCause, ModelResponse
from harness.records.requests import Failure, ModelInfo, Reply

FIRST_STAY = 300.0
"""Seconds on a fallback before the first model is tried again. Doubles each time that it fails again."""
LONGEST_STAY = 3600.0


def next_model(step: StepBuilder) -> str | None:
    """The model that takes over if the current one fails."""
    state = step.state
    tried = (*state.fallback.tried, state.model)
    chain = (state.first_model, *step.config.fallbacks)
    return next((name for name in chain if name not in tried and _has_room(step, name)), None)


def pass_on(step: StepBuilder, answer: RequestFinished) -> bool:
    """End the turn if another model is to take it, now or after a resume. Returns whether it did."""
    state, turn = step.state, step.state.turn.current
    if not (turn and (problem := _problem(step, answer.last))):
        return False
    (cause, failure), successor = problem, next_model(step)
    optional = turn.summarise or is_heartbeat_turn(state)
    if not successor and (optional or not state.fallback.outage):
        return False
    requested = state.compaction.requested
    step.log(ModelResponse(turn.id, stop="failed", bill=answer.bill, failure=failure))
    if not successor:
        step.fail(
            f"no model answered: {failure.message} (before it: {state.fallback.outage})", outage="model"
        )
        return True
    step.log(Fallback(successor, cause, failure.message))
    if requested and not state.compaction.requested:
        step.log_input(Compact())
    return True


def return_if_due(step: StepBuilder) -> None:
    state, fallback = step.state, step.state.fallback
    if not (fallback.first and _has_room(step, fallback.first)):
        return
    seam = state.compaction.tried.compacted or any(news.kind == "message" for news in state.news)
    stayed = step.now - fallback.since >= backoff(fallback.departures, FIRST_STAY, LONGEST_STAY)
    if fallback.restart or (seam and stayed):
        step.log(Fallback(fallback.first, "return"))


def return_if_withdrawn(step: StepBuilder) -> None:
    """Found by its name alone, a fallback that the agent no longer has could be another server."""
    state = step.state
    if state.fallback.first and state.model not in step.config.fallbacks:
        step.log(Fallback(state.fallback.first, "return"))


def _problem(step: StepBuilder, last: Reply | Failure) -> tuple[FallbackCause, Failure] | None:
    match last:
        case Failure(kind="retryable"):
            return "outage", last
        # The first model's own errors, such as a wrong key, are for the caller to see and fix.
        case Failure(kind="final") if step.state.fallback.first:
            return "error", last
        case Reply(stop="refusal"):
            return "refusal", Failure(
                "final", f"{step.state.model} refused: {why_refused(last)}", billable=True
            )
    return None


def _has_room(step: StepBuilder, name: str) -> bool:
    window = step.config.settings.context_window or step.config.models.get(name, ModelInfo()).window
    return free_tokens(step.state, window) >= 0
