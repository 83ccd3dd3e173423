"""Which situations a trace really reached. A checker proves nothing about one that never came up.

Much of `WANTED` is read from the records' types, so a new record or status is wanted as soon as it exists.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, product
from typing import Any, get_args, get_type_hints

from harness.logs.snapshots import Snapshot
from harness.records import log
from harness.records.content import Image, Opaque
from harness.records.inputs import Crash, HardStop, Input, Payload
from harness.records.operations import LIFECYCLE, Operation, Recovery, Transition
from harness.records.requests import Failure
from harness.testing.checkers import observations as saw
from harness.testing.checkers.evidence import ENDINGS, Evidence
from harness.testing.checkers.snapshots import SnapshotSeen
from harness.testing.disk import Fate
from harness.testing.server.blocks import Wire
from harness.testing.simulator import reach_service
from harness.testing.simulator.plan import DISK_POINTS, WORLD_POINTS
from harness.testing.simulator.trace import Trace

_FIELDS: dict[Any, str] = {
    log.Turn: "purpose",
    log.ModelResponse: "stop",
    log.ToolCallStatus: "status",
    log.Notice: "reason",
    log.Spend: "purpose",
    log.Repair: "kind",
    log.Halt: "status",
    log.Closed: "reason",
    Operation: "recovery",
}
_REQUESTS = (
    *("after a crash", "in a fork", "after a compaction", "after a change of provider"),
    *("with reasoning", "with an image", "with a late result", "for a summary"),
)
_UNREACHABLE = {
    "transition: ready to failed": "the table allows it, and nothing in the harness does it",
    "fault at list_folder": "only listing sessions calls it; the store's state machine covers that",
}


def _values(record: type, field: str) -> tuple[str, ...]:
    return get_args(get_type_hints(record)[field])


_LISTED = (
    *(f"record: {kind.tag}" for kind in get_args(log.Record)),
    *(f"input: {kind.tag}" for kind in get_args(Payload)),
    *(f"{kind.tag}: {value}" for kind, field in _FIELDS.items() for value in _values(kind, field)),
    *(f"failure: {kind}" for kind in _values(Failure, "kind")),
    *(f"transition: {old} to {new}" for old, moves in LIFECYCLE.items() for new in moves),
    *(f"fault: {kind}" for kind in ("kill", "error", "full", *(f"power ({f})" for f in get_args(Fate)))),
    *(f"fault at {point}" for point in DISK_POINTS + WORLD_POINTS),
    *(f"crash while {s}: {r}" for s, r in product(("awaiting", "canceling"), get_args(Recovery))),
    *(f"crash during {what}" for what in ("a regular turn", "a summary turn", "a hard stop", "recovery")),
    *(f"crash with {what}" for what in ("a torn tail", "an approval pending", "a subagent running")),
    *(f"{wire} request {how}" for wire, how in product(get_args(Wire), _REQUESTS)),
    *(f"redelivery {when}" for when in ("to the same process", "to a later process", "after a crash")),
    *(f"refused: {why}" for why in ("a second writer", "a message that cannot fit")),
    *("concurrent senders", "a repeated operation", "a command collected after a crash"),
    *("an approval by another process", "a typed answer", "a subagent's subagent", "a subagent canceled"),
    *("progress reported", "a compaction while a call runs", "a summary that had to shrink"),
    *("a snapshot that is used", "a snapshot that is damaged"),
    *reach_service.LISTED,
)
WANTED = tuple(name for name in _LISTED if name not in _UNREACHABLE)


def situations(trace: Trace) -> set[str]:
    found = {*_of_faults(trace), *reach_service.situations(trace)}
    for evidence in trace.evidence.values():
        found.update(_of_records(evidence), _of_crashes(evidence), _of_requests(evidence))
        found.update(_of_callers(evidence), _of_work(evidence))
        for seen in evidence.seen(SnapshotSeen):
            if seen.read:
                found.add(f"a snapshot that is {'used' if Snapshot.parse(seen.data) else 'damaged'}")
    return found


def missed(reached: Counter[str]) -> list[str]:
    return [name for name in WANTED if not reached[name]]


def report(reached: Counter[str]) -> str:
    return "\n".join(f"{reached[name] or 'NEVER':>7}  {name}" for name in WANTED)


def _of_faults(trace: Trace) -> Iterator[str]:
    for _, group in groupby(trace.observations, lambda each: each.life):
        recovering = False
        for each in group:
            match each:
                case saw.Offered(commit=commit):
                    recovering = any(getattr(record, "kind", "") == "crash" for record in commit.records)
                case saw.FaultInjected(kind=kind, point=point):
                    yield from (f"fault: {kind}", f"fault at {point}")
                    if recovering and kind not in ("error", "full"):
                        yield "crash during recovery"


def _of_records(evidence: Evidence) -> Iterator[str]:
    status: dict[str, str] = {}
    for _, record in evidence.records:
        yield f"record: {record.tag}"
        if field := _FIELDS.get(type(record)):
            yield f"{record.tag}: {getattr(record, field)}"
        match record:
            case Input():
                yield f"input: {record.payload.tag}"
            case log.ModelResponse(failure=Failure(kind=kind)):
                yield f"failure: {kind}"
            case Transition():
                yield f"transition: {status.get(record.id, 'ready')} to {record.status}"
                status[record.id] = record.status
            case log.Compaction():
                if "awaiting" in status.values():
                    yield "a compaction while a call runs"
                if record.items_unread:
                    yield "a summary that had to shrink"


def _of_crashes(evidence: Evidence) -> Iterator[str]:
    operations = {record.id: record for _, record in evidence.logged(Operation)}
    status: dict[str, str] = {}
    turn, stopping = None, False
    for _, record in evidence.records:
        match record:
            case log.Turn():
                turn = record
            case log.ModelResponse():
                turn = None
            case log.ToolCallStatus(call=call, status="needs_approval") if call in operations:
                status[call] = "needs_approval"
            case Transition():
                status[record.id] = record.status
            case Input(payload=HardStop()) | log.Closed():
                stopping = isinstance(record, Input)
            case Input(payload=Crash(torn_bytes=torn_bytes)):
                for call, now in status.items():
                    yield f"crash while {now}: {operations[call].recovery}"
                    if now == "needs_approval":
                        yield "crash with an approval pending"
                    elif now not in ENDINGS and operations[call].type.startswith("agent:"):
                        yield "crash with a subagent running"
                yield from [f"crash during a {turn.purpose} turn"] if turn else []
                yield from ["crash during a hard stop"] * stopping + ["crash with a torn tail"] * bool(
                    torn_bytes
                )
                turn = None


def _of_requests(evidence: Evidence) -> Iterator[str]:
    crashes = [seq for seq, record in evidence.logged(Input) if record.kind == "crash"]
    compactions = [seq for seq, _ in evidence.logged(log.Compaction)]
    last = None
    for asked in evidence.seen(saw.Asked):
        parts = [part for item in asked.request.items for part in item.content]
        holds = (
            any(seq <= asked.on_disk for seq in crashes),
            evidence.inherited > 0,
            any(seq <= asked.on_disk for seq in compactions),
            last is not None and last.wire != asked.wire,
            any(isinstance(part, Opaque) and part.origin == asked.encoded_for for part in parts),
            any(isinstance(part, Image) for part in parts),
            any(getattr(part, "text", "").startswith("<tool_output") for part in parts),
            asked.request.purpose == "summary",
        )
        yield from (f"{asked.wire} request {how}" for how, held in zip(_REQUESTS, holds, strict=True) if held)
        last = asked


def _of_callers(evidence: Evidence) -> Iterator[str]:
    lives: dict[str, int] = {}
    acknowledged = evidence.seen(saw.Acknowledged)
    for ack in acknowledged:
        if ack.new:
            lives[ack.input_id] = ack.life
        elif ack.input_id in lives:
            yield f"redelivery to {'the same' if lives[ack.input_id] == ack.life else 'a later'} process"
        elif not evidence.inherited and not any(a.new for a in acknowledged if a.input_id == ack.input_id):
            yield "redelivery after a crash"
    if any(count > 1 for count in Counter((a.life, a.sent_at) for a in acknowledged if a.new).values()):
        yield "concurrent senders"
    for remark in evidence.seen(saw.Remark):
        if remark.text.startswith("SessionBusy"):
            yield "refused: a second writer"
        elif remark.text.startswith("InputError: the message has about"):
            yield "refused: a message that cannot fit"
    for commit in evidence.commits:
        approval = any(isinstance(r, Input) and r.payload.tag == "approval" for r in commit.records)
        if approval and commit.records[-1] == log.Closed("detached"):
            yield "an approval by another process"
    if any(each.result.output for each in evidence.seen(saw.Rested)):
        yield "a typed answer"
    if any(event.type == "progress" for each in evidence.seen(saw.Followed) for event in each.events):
        yield "progress reported"


def _of_work(evidence: Evidence) -> Iterator[str]:
    starts = [each for each in evidence.seen(saw.Effect) if each.what == "started"]
    first = {each.operation.id: each.life for each in reversed(starts)}
    if len(starts) > len(first):
        yield "a repeated operation"
    for done in evidence.seen(saw.Finished):
        if done.operation.recovery == "reattach" and done.life > first.get(done.operation.id, done.life):
            yield "a command collected after a crash"
    for _, created in evidence.logged(log.Created):
        if ":" in created.parent:
            yield "a subagent's subagent"
        if created.parent and any(record.reason == "stopped" for _, record in evidence.logged(log.Closed)):
            yield "a subagent canceled"
