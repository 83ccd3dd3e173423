"""Decides which message pays for a request. Each bill has one payer, so the messages add up to the session.

A request is charged to the newest message at the time it was sent, and a subagent to the message whose reply
called it.
"""

from harness.core.state import State
from harness.records.log import ModelResponse, Record, Spend
from harness.records.usage import Bill


def charge_to(message_id: str, state: State, record: Record) -> Bill | None:
    """The bill of `record` if that message pays it. Call this before `record` is applied."""
    if not isinstance(record, ModelResponse | Spend):
        return None
    call = state.calls.get(record.call or "") if isinstance(record, Spend) else None
    payer = call.message_id if call else state.turn.message_id
    return record.bill if payer == message_id else None


def may_owe_more(message_id: str, state: State) -> bool:
    """Whether a later record can still be charged to that message."""
    payers = (state.answer.message_id, state.turn.message_id, *(c.message_id for c in state.calls.values()))
    return message_id in payers
