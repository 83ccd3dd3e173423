"""The guarantees about operations and other effects."""

from collections import Counter
from collections.abc import Iterator

from harness.records.content import ToolCall
from harness.records.inputs import Approval, Input
from harness.records.log import ModelResponse, ServerStatus, ToolCallStatus
from harness.records.operations import SERVER_SUFFIX, Operation, Transition
from harness.testing.checkers.evidence import ENDINGS, Evidence
from harness.testing.checkers.observations import Asked, Effect
from harness.testing.checkers.requests import turn_of

MOVES = {
    "ready": {"awaiting", "canceled", "failed"},
    "awaiting": {"awaiting", "completed", "failed", "canceling"},
    "canceling": {"canceled", "completed", "failed"},
}
"""A deliberate copy, so that a wrong change to the lifecycle table is caught."""
_QUEUED = ("checking", "accepted", "needs_approval")
_REQUIRED_STATUSES = {"started": ("awaiting",), "signalled": ("canceling",), "erased": ENDINGS}
_REQUIRED_OF_SERVERS = {"signalled": ("ending",), "erased": ("ended",)}


def legal_transitions(evidence: Evidence) -> Iterator[str]:
    status: dict[str, str] = {}
    for seq, record in evidence.records:
        match record:
            case Operation(id=call):
                if status.get(call, "ready") != "ready" or record.status != "ready":
                    yield f"record {seq}: operation {call} is not ready, or replaces one that has started"
                status[call] = record.status
            case Transition(id=call, status=new):
                if new not in MOVES.get(old := status.get(call, "unknown"), ()):
                    yield f"record {seq}: operation {call} went from {old} to {new}"
                status[call] = new
            case ToolCallStatus(call=call, status=ending) if ending in ENDINGS:
                if status.get(call, ending) != ending:
                    yield f"record {seq}: call {call} is {ending}, and its operation is {status[call]}"


def commit_before_effect(evidence: Evidence) -> Iterator[str]:
    yield from _atomic_calls(evidence)
    yield from _approved_first(evidence)
    yield from _checked_first(evidence)
    moves: dict[str, list[tuple[int, str]]] = {}
    for seq, move in evidence.logged(Transition):
        moves.setdefault(move.id, []).append((seq, move.status))
    servers = {each.call for _, each in evidence.logged(ServerStatus)}
    for seq, server in evidence.logged(ServerStatus):
        moves.setdefault(server.call, []).append((seq, server.status))
    for effect in evidence.seen(Effect):
        call = effect.operation.id
        serves = effect.operation.key.endswith(SERVER_SUFFIX) and call in servers
        wanted = (_REQUIRED_OF_SERVERS if serves else _REQUIRED_STATUSES)[effect.what]
        if not any(seq <= effect.on_disk and status in wanted for seq, status in moves.get(call, ())):
            yield f"operation {call} was {effect.what} before the record that calls for it was on disk"
    for asked in evidence.seen(Asked):
        if (turn := turn_of(evidence, asked)) and turn.seq > asked.on_disk:
            yield f"the request of turn {turn.turn.id} left before the turn was on disk"


def _atomic_calls(evidence: Evidence) -> Iterator[str]:
    for commit in (commit for commit in evidence.commits if commit.seq > evidence.inherited):
        statuses = [record for record in commit.records if isinstance(record, ToolCallStatus)]
        admitted = {each.call for each in statuses if each.status in _QUEUED}
        operations = {record.id for record in commit.records if isinstance(record, Operation)}
        for call in sorted(admitted ^ operations):
            yield f"record {commit.seq}: the status and the operation of call {call} are not one commit"
        answered = {each.call for each in statuses}
        for record in commit.records:
            if isinstance(record, ModelResponse):
                for part in record.content:
                    if isinstance(part, ToolCall) and part.id and part.id not in answered:
                        yield f"record {commit.seq}: call {part.id} was committed without a status"


def _approved_first(evidence: Evidence) -> Iterator[str]:
    unapproved: set[str] = set()
    for seq, record in evidence.records:
        match record:
            case ToolCallStatus(call=call, status="needs_approval"):
                unapproved.add(call)
            case Input(payload=Approval(call=call, approved=True)):
                unapproved.discard(call)
            case Transition(id=call, status="awaiting") if call in unapproved:
                yield f"record {seq}: operation {call} was started without the approval that it needs"


def _checked_first(evidence: Evidence) -> Iterator[str]:
    unchecked: set[str] = set()
    for seq, record in evidence.records:
        match record:
            case ToolCallStatus(call=call, status="checking"):
                unchecked.add(call)
            case Input(payload=Approval(call=call, arguments=edit)) if edit is not None:
                unchecked.add(call)
            case ToolCallStatus(call=call, status="accepted" | "needs_approval"):
                unchecked.discard(call)
            case Transition(id=call, status="awaiting") if call in unchecked:
                yield f"record {seq}: operation {call} was started before its arguments had been checked"


def effect_once(evidence: Evidence) -> Iterator[str]:
    operations = {record.id: record for _, record in evidence.logged(Operation)}
    for key, count in Counter(each.key for each in operations.values()).items():
        if count > 1:
            yield f"{count} operations share the key {key}"
    begun = Counter(move.id for _, move in evidence.logged(Transition) if move.status == "awaiting")
    for call, count in begun.items():
        if count > 1 and call in operations and operations[call].recovery == "report":
            yield f"operation {call} is not safe to repeat, and was taken up {count} times"
    starts = [effect.operation for effect in evidence.seen(Effect) if effect.what == "started"]
    for (call, recovery), count in Counter((each.id, each.recovery) for each in starts).items():
        if count > 1 and recovery != "repeat":
            yield f"operation {call} is not safe to repeat, and started {count} times"
    for start in starts:
        if start.id in operations and start.key != operations[start.id].key:
            yield f"operation {start.id} ran with the key {start.key}, not {operations[start.id].key}"
