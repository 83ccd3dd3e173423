"""The part of `result_once` that concerns calls that wait."""

from collections.abc import Iterator

from harness.records.content import text_of
from harness.records.inputs import Completion, Input
from harness.records.log import Closed, Record, ToolCallStatus, Waiting
from harness.records.operations import Transition
from harness.testing.checkers.evidence import Evidence


def waits_end_once(evidence: Evidence) -> Iterator[str]:
    """A wait ends only by its one timely completion, its deadline or a cancel, and is never forgotten."""
    waits: dict[str, Waiting] = {}
    completions: dict[str, Completion] = {}
    ended: set[str] = set()
    for seq, at, record in _own_records(evidence):
        match record:
            case Waiting(call=call):
                waits[call] = record
                if call in completions:
                    yield f"record {seq}: call {call} waits for a completion that has come"
            case Input(payload=Completion(call=call) as completion):
                if call in completions or call in ended or (call in waits and waits[call].until <= at):
                    yield f"record {seq}: call {call} took a second or a late completion"
                completions[call] = completion
            case Transition(id=call, status="awaiting") if call in waits:
                yield f"record {seq}: call {call} waits, and was started again"
            case ToolCallStatus(call=call, final=True):
                ended.add(call)
                if problem := _wrong_end(record, at, waits.pop(call, None), completions.get(call)):
                    yield f"record {seq}: call {call} {problem}"
            case Closed(reason="waiting" | "needs_approval"):
                if record.wake_at != min((wait.until for wait in waits.values()), default=None):
                    yield f"record {seq}: the session is not due at its first deadline"


def _own_records(evidence: Evidence) -> Iterator[tuple[int, float, Record]]:
    for commit in evidence.commits:
        for seq, record in enumerate(commit.records, commit.seq):
            if seq > evidence.inherited:
                yield seq, commit.at, record


def _wrong_end(end: ToolCallStatus, at: float, wait: Waiting | None, given: Completion | None) -> str | None:
    if given:
        status = "failed" if given.failed else "completed"
        if end.status != status or given.text[:32].strip() not in text_of(end.content):
            return "did not end with its completion"
    elif wait and end.status != "canceled":
        on_time = wait.until <= at and end.status == ("completed" if wait.sleep else "failed")
        return None if on_time else "did not wait for its deadline"
    return None
