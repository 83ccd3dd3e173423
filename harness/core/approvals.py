"""The part of the fold that concerns decisions, and the calls that wait for one.

A call inside a subagent is known here by a path, such as `c2.c1`. Its decision is logged here first, and the
subagent's executor passes it down. While the subagent can do nothing else, its own call is paused.
"""

from attrs import evolve

from harness.core.state import CallState, State
from harness.records.inputs import Approval, Cancel
from harness.records.log import Paused, WaitingCall

SEPARATOR = "."


def waiting_calls(state: State) -> dict[str, WaitingCall]:
    """The calls that wait for approval, at any depth, by the id that decides them."""
    found: list[WaitingCall] = []
    for call in state.calls.values():
        if call.needs_approval and not call.paused:
            found.append(WaitingCall(call.id, call.name, call.arguments))
        found += (evolve(each, id=f"{call.id}{SEPARATOR}{each.id}") for each in call.inner.values())
    return {each.id: each for each in found}


def apply_decision(state: State, decision: Approval | Cancel) -> None:
    head, _, inner = decision.call.partition(SEPARATOR)
    call = state.calls.get(head)
    waits = call and call.needs_approval and not (inner or call.paused)
    if call and call.inner.pop(inner, None):
        call.decisions[state.seq], call.needs_approval = evolve(decision, call=inner), False
    elif call and waits and isinstance(decision, Approval) and decision.approved:
        call.needs_approval, call.edit = False, decision.arguments
        call.checking = 0 if call.edit is None else state.seq
    state.lifecycle.advance("decision")


def apply_pause(call: CallState, record: Paused) -> None:
    call.needs_approval, call.child, call.decisions = True, record.session, {}
    call.inner = {each.id: each for each in record.waiting}
