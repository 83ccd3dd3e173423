"""Decides whether a budget is spent. Each function returns the reason, or `None`."""

from harness.core.step import StepBuilder

MAX_UNMETERED = 3


def over_turns(step: StepBuilder) -> str | None:
    limit = step.config.settings.max_turns
    if limit is not None and step.state.budget.turns >= limit:
        return f"the budget of {limit} turns is spent"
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
    has_work = state.working or (state.closed and (state.news or state.calls))
    if limit is None or not has_work:
        return None
    since = max(state.at, opened_at)
    if step.due(round(since + limit - state.budget.seconds, 3)):
        return f"the budget of {limit:g} seconds is spent"
    return None
