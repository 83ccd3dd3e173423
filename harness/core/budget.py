"""Decides whether a budget is spent. Each function returns the reason, or `None`."""

from harness.core.step import StepBuilder

MAX_UNMETERED = 3
MAX_MESSAGE_TURNS = 1000
MAX_WASTED = 20


def over_turns(step: StepBuilder) -> str | None:
    limit, budget = step.config.settings.max_turns, step.state.budget
    # One lost request is a crash. More in a row are a loop, which the budget must end.
    if limit is not None and budget.turns + budget.subagent_turns + max(0, budget.lost - 1) >= limit:
        return f"the budget of {limit} turns is spent"
    return None


def over_message(step: StepBuilder) -> str | None:
    settings, answer = step.config.settings, step.state.answer
    limit = settings.max_message_turns or (MAX_MESSAGE_TURNS if settings.max_turns is None else None)
    if limit and answer.turns >= limit:
        return f"this message has had {limit:,} turns, the limit that max_message_turns sets"
    if settings.max_repeats and answer.repeats.turns >= max(1, settings.max_repeats - 1):
        return f"the model repeated the same calls and results for {answer.repeats.turns + 1} turns"
    return None


def over_waste(step: StepBuilder) -> str | None:
    if (wasted := step.state.budget.wasted) >= MAX_WASTED:
        return f"{wasted} requests in a row may have been billed, and none gave a reply that could be stored"
    return None


def over_cost(step: StepBuilder) -> str | None:
    limit, budget = step.config.settings.max_cost, step.state.budget
    if limit is not None and budget.unmetered >= MAX_UNMETERED:
        return f"the budget of ${limit:g} cannot be kept, because the provider reports no usage"
    if limit is not None and budget.bill.dollars >= limit:
        return f"the budget of ${limit:g} is spent"
    return None


def over_time(step: StepBuilder, opened_at: float) -> str | None:
    state, limit = step.state, step.config.settings.max_time
    if limit is None:
        return None
    # A queued call uses no time, but must not start without any.
    queued = (not (call.started or call.needs_approval) for call in state.calls.values())
    cannot_start = state.lifecycle.phase == "active" and state.budget.seconds >= limit and any(queued)
    if not (state.working or cannot_start or (state.closed and (state.news or state.calls))):
        return None
    since = max(state.at, opened_at)
    if step.due(round(since + limit - state.budget.seconds, 3)):
        return f"the budget of {limit:g} seconds is spent"
    return None
