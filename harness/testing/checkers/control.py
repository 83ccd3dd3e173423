"""The guarantees about a program's control: edits, redaction and the type of an answer."""

import json
from collections.abc import Iterator

from harness.records.content import ToolCall
from harness.records.log import ModelResponse, Setup, ToolCallStatus
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Effect, Followed, Rested
from harness.testing.checkers.program import OWN_TOOLS, SECRET
from harness.testing.spec.arguments import parsed


def calls_run_as_logged(evidence: Evidence) -> Iterator[str]:
    """A call runs with the arguments that the log last gives it."""
    arguments: dict[str, str] = {}
    for _, record in evidence.records:
        match record:
            case ModelResponse():
                arguments |= {p.id: p.arguments for p in record.content if isinstance(p, ToolCall)}
            case ToolCallStatus(call=call, arguments=given) if given is not None:
                arguments[call] = json.dumps(given)
    for ran in (each.operation for each in evidence.seen(Effect) if each.what == "started"):
        if ran.type in OWN_TOOLS and ran.id in arguments and ran.state != parsed(arguments[ran.id]):
            yield f"call {ran.id} ran with {ran.state}, and the log says {arguments[ran.id]}"


def secrets_stay_hidden(evidence: Evidence) -> Iterator[str]:
    """Text that `after_call` removes is in no record and no event."""
    if not any("after_call" in setup.hooks for _, setup in evidence.logged(Setup)):
        return
    for seq, record in evidence.records:
        if SECRET in repr(record):
            yield f"record {seq} holds the secret"
    if any(SECRET in event.text for reader in evidence.seen(Followed) for event in reader.events):
        yield "a reader saw the secret"


def answers_are_typed(evidence: Evidence) -> Iterator[str]:
    """A session that asks for a type is done only with an answer of that type."""
    if any("JSON alone" in setup.instructions for _, setup in evidence.logged(Setup)):
        for result in (each.result for each in evidence.seen(Rested)):
            typed = result.output and {"count": result.output.count} == json.loads(result.text)
            if result.status == "done" and result.turns and not typed:
                yield f"it is done with the answer {result.text[:40]!r}, and the output {result.output}"
