"""The guarantees that tie a subagent's log to its parent's."""

from collections.abc import Iterator

from attrs import evolve

from harness.records.content import text_of
from harness.records.inputs import Approval, HardStop, Input
from harness.records.log import Closed, Created, ModelResponse, Spend, ToolCallStatus
from harness.records.operations import Operation
from harness.records.usage import Bill
from harness.testing.checkers.evidence import Evidence
from harness.tools.subagent import child_id

_UNREACHED = "its calls cannot be reached, to cancel them"


def subagents_are_counted(evidence: Evidence) -> Iterator[str]:
    """A parent's log holds all that its children spent, and a child ends before its call does."""
    children = [each for each in evidence.others.values() if _parent(each) == evidence.session]
    if any(child.unfinished for child in children):
        return
    for child in children:
        last = child.records[-1][1]
        if (not isinstance(last, Closed) or last.reason == "detached") and not given_up(child):
            yield f"the subagent {child.session} was left running"
    spends = (each for seq, each in evidence.logged(Spend) if seq > evidence.inherited and each.call)
    logged = sum((each.bill for each in spends), Bill())
    bills = (
        each.bill
        for child in children
        for _, each in child.records
        if isinstance(each, ModelResponse | Spend)
    )
    spent = sum(bills, Bill())
    if logged.usage != spent.usage or abs(logged.dollars - spent.dollars) > 1e-9:
        yield f"its subagents spent {spent}, and it counts {logged}"


def given_up(child: Evidence) -> bool:
    """Whether a limit above it stopped this subagent, and its log has the stop, but a worker was away."""
    parent = child.others.get(_parent(child))
    if parent is None or child.records[-1][1] != Closed("detached"):
        return False
    if not any(
        isinstance(it := each.payload, HardStop) and not it.abandoned for _, each in child.logged(Input)
    ):
        return False
    calls = {op.id for _, op in parent.logged(Operation) if child_id(parent.session, op.key) == child.session}
    results = (each for _, each in parent.logged(ToolCallStatus) if each.call in calls and each.unknown)
    return any(_UNREACHED in text_of(each.content) for each in results) or given_up(parent)


def decisions_come_from_above(evidence: Evidence) -> Iterator[str]:
    """A subagent's call is approved or denied only as its parent's log says."""
    parent = evidence.others.get(_parent(evidence))
    if parent is None:
        return
    above = [each.payload for _, each in parent.logged(Input) if isinstance(each.payload, Approval)]
    allowed = [evolve(each, call=each.call.partition(".")[2]) for each in above]
    for seq, each in evidence.logged(Input):
        if isinstance(each.payload, Approval) and each.payload not in allowed:
            yield f"record {seq}: nobody decided call {each.payload.call} in this way"


def _parent(evidence: Evidence) -> str:
    return "".join(created.parent for _, created in evidence.logged(Created))
