"""The guarantees about how work may end."""

from collections.abc import Iterator

from harness.records.content import ToolCall, text_of
from harness.records.inputs import Approval, Cancel, HardStop, Input, Message
from harness.records.log import Closed, Halt, ModelResponse, ServerStatus, ToolCallStatus, Turn, Waiting
from harness.records.operations import Operation, Transition
from harness.testing.checkers.evidence import ENDINGS, Evidence
from harness.testing.checkers.observations import Configured, FaultInjected, Offered, Remark, Rested


def work_survives(evidence: Evidence) -> Iterator[str]:
    """Only a stop, a cancel, a denial or a budget cancels a call. A failure waits for running functions."""
    yield from _outlasts_a_failed_write(evidence)
    operations = {each.id: each for _, each in evidence.logged(Operation) if each.type != "imported"}
    open_calls: dict[str, str] = {}
    doomed: set[str] = set()
    kept: set[str] = set()
    waiting: set[str] = set()
    for seq, record in evidence.records:
        match record:
            case Operation(id=call) if call in operations:
                open_calls[call] = "ready"
            case Input(payload=HardStop(abandoned=True)):
                kept = {call for call in open_calls if operations[call].recovery == "repeat"} - waiting
                doomed |= {
                    call for call, status in open_calls.items() if call not in kept or status == "ready"
                }
            case Input(payload=HardStop()) | Halt(status="limit_reached"):
                doomed |= open_calls.keys()
            case Input(payload=Cancel(call=call) | Approval(call=call, approved=False)):
                doomed.add(call)
            case Transition(id=call, status=status) if call in open_calls:
                if record.reason == "the session closed":  # Logs of 0.1.0 hold this, after a failure.
                    doomed.add(call)
                if (
                    status in ("canceling", "canceled")
                    and call not in doomed
                    and not (call in kept and _message_follows(evidence, seq))
                ):
                    yield f"record {seq}: call {call} is canceled, and nobody asked for that"
                open_calls[call] = status
                if status in ENDINGS:
                    del open_calls[call]
            case Waiting(call=call):
                waiting.add(call)
            case ServerStatus(call=call, status="ending") if call not in doomed:
                # A close ends servers only if no call is left to continue with.
                if open_calls.keys() - doomed:
                    yield f"record {seq}: the server of call {call} is ended, and nobody asked for that"
            case Closed(reason="failed" | "parked"):
                for call, state in open_calls.items():
                    if state != "ready" and call not in waiting and operations[call].recovery == "report":
                        yield f"record {seq}: it closed on a failure while the function of call {call} ran"


def _outlasts_a_failed_write(evidence: Evidence) -> Iterator[str]:
    """If one write fails and nothing else does, a commit with a reply or a result is still stored."""
    stored = {commit.seq: commit for commit in evidence.commits}
    for lost in (each for each in evidence.seen(Offered) if stored.get(each.commit.seq) != each.commit):
        process = [each for each in evidence.surroundings if each.life == lost.life]
        faults = [each.kind for each in process if isinstance(each, FaultInjected)]
        steady = any(each.steady for each in process if isinstance(each, Configured))
        steps = (each.text.partition(" does: ")[2] for each in process if isinstance(each, Remark))
        stays = not {"stop", "detach", "abandon", "fork"}.intersection(steps)
        precious = any(isinstance(each, ModelResponse | ToolCallStatus) for each in lost.commit.records)
        if precious and faults == ["error"] and steady and stays and evidence.session == "main":
            yield f"one failed write lost the reply or result in record {lost.commit.seq}"


def _message_follows(evidence: Evidence, seq: int) -> bool:
    """A call that was kept for a resume is dropped when the user moves on instead."""
    commit = next(each for each in evidence.commits if each.last_seq >= seq)
    return any(isinstance(each, Input) and isinstance(each.payload, Message) for each in commit.records)


def done_means_answered(evidence: Evidence) -> Iterator[str]:
    """A session is done only if its last reply was a whole answer to a request that held every message."""
    results = {each.result.seq: each.result for each in evidence.seen(Rested) if each.result.status == "done"}
    asked = sent = regular = False
    last: ModelResponse | None = None
    for seq, record in evidence.records:
        match record:
            case Input(payload=Message()):
                asked, sent, last = True, False, None
            case Turn():
                regular = not record.summarise
                sent |= regular
            case ModelResponse(answered=True) if regular and sent:
                last = record
        if asked and seq > evidence.inherited and (record == Closed("done") or seq in results):
            if problem := _not_an_answer(last):
                yield f"record {seq}: done, although {problem}"
            elif last and seq in results and not results[seq].text.endswith(text_of(last.content)):
                yield f"record {seq}: the result's text is not the last reply's"


def _not_an_answer(reply: ModelResponse | None) -> str | None:
    if reply is None:
        return "the last message has no reply"
    if reply.stop != "end":
        return f"the last reply ended in {reply.stop}"
    if any(isinstance(part, ToolCall) for part in reply.content):
        return "the last reply made a call"
    text = text_of(reply.content).strip()
    if text.startswith("<tool_call>") and text.endswith("</tool_call>"):
        return "the last reply is a call written as text"
    return None if text else "the last reply is empty"
