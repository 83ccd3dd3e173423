"""What hooks, the validator, edits and approvals inside subagents promise."""

import json
from collections.abc import Iterator

from attrs import evolve

from harness.records import (
    AnswerAccepted,
    Approval,
    Closed,
    Created,
    Input,
    Message,
    ModelResponse,
    Setup,
    ToolCallStatus,
    Turn,
)
from harness.records.content import ToolCall, text_of
from harness.testing import Evidence
from harness.testing.checkers.observations import Effect, Followed, Rested
from harness.testing.simulator.hooks import SECRET, WRONG_ANSWER


def calls_run_as_logged(evidence: Evidence) -> Iterator[str]:
    """A call runs with the arguments that the log last gives it, and the model hears of a change."""
    arguments, edits, changed = {}, {}, set()
    for seq, record in evidence.records:
        match record:
            case ModelResponse():
                arguments |= {p.id: p.arguments for p in record.content if isinstance(p, ToolCall)}
            case Input(payload=Approval(call=call, arguments=edit)):
                edits[call] = edit
            case ToolCallStatus(call=call, arguments=given) if given is not None:
                arguments[call] = json.dumps(given)
                changed.add(call)
            case ToolCallStatus(call=call, status="completed") if call in changed:
                if "arguments were changed" not in text_of(record.content):
                    yield f"record {seq}: the model is not told that call {call} was changed"
    for ran in (each.operation for each in evidence.seen(Effect) if each.what == "started"):
        if ran.id in arguments and ran.state != json.loads(arguments[ran.id]):
            yield f"call {ran.id} ran with {ran.state}, and the log says {arguments[ran.id]}"
        if edits.get(ran.id) not in (None, ran.state):
            yield f"call {ran.id} ran with {ran.state}, and was approved with {edits[ran.id]}"
        if _has_hooks(evidence) and ran.state.get("hook") in ("refuses", "raises", "changes"):
            yield f"call {ran.id} ran although the hook {ran.state['hook']} it"


def secrets_stay_hidden(evidence: Evidence) -> Iterator[str]:
    """Text that `after_call` removes is in no record and no event."""
    for seq, record in evidence.records:
        if SECRET in repr(record):
            yield f"record {seq} holds the secret"
    if any(SECRET in event.text for reader in evidence.seen(Followed) for event in reader.events):
        yield "a reader saw the secret"


def answers_are_validated(evidence: Evidence) -> Iterator[str]:
    """With a validator, a session is done only once that has accepted its last reply."""
    done = {each.result.seq for each in evidence.seen(Rested) if each.result.status == "done"}
    validates = unjudged = regular = False
    text = ""
    for seq, record in evidence.records:
        match record:
            case Setup():
                validates = record.validates
            case Turn():
                regular = not record.summarise
            case ModelResponse(answered=True) if regular:
                unjudged, text = validates, text_of(record.content)
            case Input(payload=Message()):
                unjudged = validates
            case AnswerAccepted():
                unjudged = WRONG_ANSWER in text
        if unjudged and seq > evidence.inherited and (seq in done or record == Closed("done")):
            yield f"record {seq}: done, with an answer that has not passed"


def decisions_come_from_above(evidence: Evidence) -> Iterator[str]:
    """A subagent's call is approved or denied only as its parent's log says."""
    parent = evidence.others.get("".join(created.parent for _, created in evidence.logged(Created)))
    if parent is None:
        return
    above = [each.payload for _, each in parent.logged(Input) if isinstance(each.payload, Approval)]
    allowed = [evolve(each, call=each.call.partition(".")[2]) for each in above]
    for seq, each in evidence.logged(Input):
        if isinstance(each.payload, Approval) and each.payload not in allowed:
            yield f"record {seq}: nobody decided call {each.payload.call} in this way"


def _has_hooks(evidence: Evidence) -> bool:
    while parent := evidence.others.get("".join(each.parent for _, each in evidence.logged(Created))):
        evidence = parent
    return any(setup.validates for _, setup in evidence.logged(Setup))


CONTROL = (calls_run_as_logged, secrets_stay_hidden, answers_are_validated, decisions_come_from_above)
