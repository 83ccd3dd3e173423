"""The result of running one plan, and its timeline as text."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from harness.records import log
from harness.records.inputs import Input
from harness.records.operations import Operation, Transition
from harness.testing.checkers import Breach
from harness.testing.checkers import observations as saw
from harness.testing.checkers.evidence import Evidence
from harness.testing.simulator.plan import Plan
from harness.testing.simulator.world import WORKER


@frozen
class Trace:
    plan: Plan
    breaches: Sequence[Breach]
    evidence: Mapping[str, Evidence]
    """By session."""
    observations: Sequence[saw.Observation]
    points: Sequence[Sequence[str]]
    """The crash points that each process reached, in order."""
    calm_from: int
    """The process that ran once faults had stopped."""

    def timeline(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        life = None
        for each in self.observations:
            if text := _worded(each):
                if each.life != life:
                    yield self._title(life := each.life)
                yield f"  {each.at:9.3f}  {each.session[:12]:<12} {text}"

    def _title(self, life: int) -> str:
        if life < 0:
            return "the worker" if life == WORKER else "the watcher"
        if life < len(self.plan.lives):
            return f"process {life}"
        return f"process {life}, " + (
            "after faults have stopped" if life >= self.calm_from else "a spare host"
        )


def _worded(sighting: saw.Observation) -> str:
    match sighting:
        case saw.Remark(text=text) | saw.Stuck(why=text):
            return text
        case saw.FaultInjected(kind=kind, point=point):
            return f"FAULT: {kind} at {point}"
        case saw.Acquired(last_seq=last_seq):
            return f"opened, with {last_seq} records"
        case saw.Offered(commit=commit):
            return f"writes {commit.seq}: {', '.join(map(_named, commit.records))}"
        case saw.Acknowledged(input_id=input_id, new=new):
            return f"{input_id} is acknowledged{'' if new else ' as a duplicate'}"
        case saw.Asked(request=request, wire=wire):
            return f"a {request.purpose} request of {len(request.items)} items leaves for {wire}"
        case saw.Effect(what=what, operation=operation):
            return f"{operation.type} {operation.id} is {what}"
        case saw.Finished(operation=operation, outcome=outcome, kept=False):
            return f"{operation.type} {operation.id} has {outcome.status}"
        case saw.Rested(result=result):
            return f"wait returns {result.status}"
    return ""


def _named(record: log.Record) -> str:
    match record:
        case Input():
            return f"{record.payload.tag} {record.id}"
        case log.Turn():
            return f"{record.purpose} turn {record.id}"
        case log.ModelResponse():
            return f"response ({record.failure.kind if record.failure else record.stop})"
        case log.ToolCallStatus():
            return f"call {record.call} {record.status}"
        case Operation():
            return f"{record.type} {record.id}"
        case Transition():
            return f"{record.id} -> {record.status}"
        case log.Closed() | log.Notice():
            return f"{record.tag} ({record.reason})"
        case log.Halt():
            return f"halt ({record.message})"
        case log.Fallback():
            return f"fallback ({record.cause}: {record.model})"
        case log.Repair():
            return f"repair ({record.kind} {record.keep})"
        case log.Spend():
            return f"spend ({record.purpose})"
    return record.tag
