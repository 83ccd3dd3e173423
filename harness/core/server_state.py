"""The part of the fold that concerns servers. `servers.py` has the decisions."""

from typing import assert_never

from attrs import evolve

from harness.core import prompts
from harness.core.state import State
from harness.records.content import Text
from harness.records.log import ServerStatus
from harness.records.operations import SERVER_SUFFIX


def apply_server(state: State, record: ServerStatus) -> None:
    if record.status == "ended":
        state.servers.pop(record.call, None)  # A fork inherits the endings alone.
        state.context.stage((Text(prompts.server_ended(record.call, record.text)),))
        return
    call = (state.calls if record.status == "running" else state.servers)[record.call]
    if (old := call.operation) is None:
        raise ValueError(f"call {call.id} has no operation")
    match record.status:
        case "running":
            watch = evolve(
                old, key=old.key + SERVER_SUFFIX, status="awaiting", state={"watch": True}, resumed=True
            )
            state.servers[call.id] = evolve(call, operation=watch)
        case "ending":
            call.operation, call.cancel_reason = evolve(old, status="canceling"), record.text
        case _:
            assert_never(record.status)
