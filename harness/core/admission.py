"""May this input enter the session? Every caller gets its answer here."""

from typing import assert_never

from attrs import evolve

from harness.core import history
from harness.core.approvals import waiting_calls
from harness.core.compaction import free_tokens
from harness.core.items import content_tokens
from harness.core.state import State
from harness.errors import InputError
from harness.records import inputs
from harness.records.inputs import Payload
from harness.records.metadata import check_same_metadata


def check_input(state: State, payload: Payload, room: tuple[int, int] | None = None) -> None:
    """Raise `InputError` if the session must refuse `payload`.

    `room` is the model's window and the tokens of inputs that are accepted but not yet logged. A caller
    that does not know the model leaves it out, and cannot send messages.
    """
    match payload:
        case inputs.Message(content=content):
            assert room is not None
            check_same_metadata(state.metadata, payload.metadata)
            _check_fits(state, content_tokens(content), *room)
        case inputs.Approval(call=call):
            if call not in waiting_calls(state):
                raise InputError(f"there is no call {call!r:.80} that waits for approval")
        case inputs.Cancel(call=call):
            if not state.call_or_server(call) and call not in waiting_calls(state):
                raise InputError(f"there is no unfinished call {call!r:.80}")
        case inputs.Heartbeat() | inputs.Crash():
            raise InputError(f"only the session itself logs a {payload.tag}")
        case (
            inputs.Configure()
            | inputs.Compact()
            | inputs.Completion()  # The Coordinator judges it, by `check_completion`.
            | inputs.Note()
            | inputs.Resume()
            | inputs.HardStop()
            | inputs.StopWhenIdle()
        ):
            pass
        case _:
            assert_never(payload)


def without_repeated_history(message: inputs.Message, begun_with: str | None) -> inputs.Message:
    """Drop a history that the session has already. Raises `InputError` if it began in another way.

    `begun_with` is the digest of the first message's history, or `None` if this is the first message.
    """
    if begun_with is None or not message.history:
        return message
    if history.digest(message.history) != begun_with:
        raise InputError(
            "a history can only start a session, and this one began without it. The session keeps its own "
            "messages: leave `history` out, or use a new session"
        )
    return evolve(message, history=())


def is_redundant(state: State, input_id: str | None, payload: Payload) -> bool:
    """Whether the log of a closed session already says all that this input would."""
    if input_id in state.input_ids:
        return True
    if isinstance(payload, inputs.Resume) and payload.automatic:
        return state.closed != "parked"
    if isinstance(payload, inputs.Resume):
        return state.closed in ("done", "needs_approval", "waiting")
    if isinstance(payload, inputs.HardStop) and payload.servers and state.servers:
        return False
    return isinstance(payload, inputs.HardStop) and state.closed in ("done", "stopped") and not state.calls


def _check_fits(state: State, tokens: int, window: int, queued: int) -> None:
    if tokens > (room := free_tokens(state, window) - queued):
        raise InputError(
            f"the message has about {tokens:,} tokens, and the window of {window:,} has room "
            f"for {max(room, 0):,} beside the instructions, the reply and unread input"
        )
