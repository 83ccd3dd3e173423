"""Builds requests from the state alone, so that a replay gets the ones that the live run sent."""

from collections.abc import Iterable, Iterator, Sequence

from harness.core.fold import apply
from harness.core.items import unsigned
from harness.core.policies import ContextBuilder, WholeContext
from harness.core.state import State
from harness.records.content import Text
from harness.records.log import Commit, Turn
from harness.records.requests import Item, Purpose, Request, UserItem


def turn_request(state: State, turn: Turn, builder: ContextBuilder) -> Request:
    """The request of the turn that was just applied."""
    items = state.context.items
    if not (plan := turn.summarise):
        return _request(state, builder.build(tuple(items)), "regular", turn.cache_items)
    shown = builder.build((items[0], *items[plan.start : plan.end]))
    if plan.start > 1:
        shown = [unsigned(item) for item in shown]
    return _request(state, (*shown, UserItem((Text(plan.prompt),))), "summary", turn.cache_items)


def refresh_request(state: State, builder: ContextBuilder) -> Request:
    return _request(state, builder.build(tuple(state.context.items[: state.context.sent])), "refresh", True)


def replay_requests(commits: Iterable[Commit], builder: ContextBuilder | None = None) -> Iterator[Request]:
    """Every turn's request, from a log."""
    state = State()
    for commit in commits:
        for record in commit.records:
            apply(state, record, commit.at)
            if isinstance(record, Turn):
                yield turn_request(state, record, builder or WholeContext())


def _request(state: State, items: Sequence[Item], purpose: Purpose, cache_items: bool) -> Request:
    setup, efforts = state.setup, state.cache.earlier_efforts
    # The positions hold only for the context's own items, which a builder or a shrunken summary may not send.
    end = efforts[-1][0] if efforts and state.context.sent else 0
    in_place = end and tuple(items[:end]) == tuple(state.context.items[:end])
    return Request(
        model=state.model,
        instructions=setup.instructions,
        tools=state.tools,
        items=tuple(items),
        cache_key=state.cache_key,
        purpose=purpose,
        effort=state.effort,
        max_output_tokens=setup.max_output_tokens,
        cache_ttl=state.cache.ttl,
        cache_items=cache_items,
        earlier_efforts=efforts if in_place else (),
    )
