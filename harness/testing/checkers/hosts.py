"""The guarantees about hosts and clocks, and the observations that only they need."""

from collections import defaultdict
from collections.abc import Iterator

from attrs import frozen

from harness.records.content import text_of
from harness.records.inputs import HardStop, Input, Resume
from harness.records.log import Closed, Created, ToolCallStatus
from harness.records.operations import Operation, Transition
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Committed, Observation, Offered

SLACK = 0.01
"""Seconds. The log's times are rounded."""


@frozen(kw_only=True)
class Hosting(Observation):
    """The process runs a host."""


@frozen(kw_only=True)
class Requested(Observation):
    """A caller asked a host to `stop` or to `resume` the session."""

    what: str


@frozen(kw_only=True)
class Prepared(Observation):
    """A host called `deps_for`."""

    locked: bool
    """Whether the store had given it the session, and it had not given that back."""


@frozen(kw_only=True)
class ClockSet(Observation):
    """The owner's wall clock is this far ahead of `at`, as the session opens or after a step."""

    lead: float


def hosts_do_as_told(evidence: Evidence) -> Iterator[str]:
    """A host prepares only its own sessions, stops none unasked, and lifts no stop or failure unasked."""
    if any(created.parent for _, created in evidence.logged(Created)):
        return
    hosts = {each.life for each in evidence.surroundings if isinstance(each, Hosting)}
    requested: set[str] = set()
    records = dict(evidence.records)
    for each in evidence.observations:
        match each:
            case Prepared(locked=False):
                yield f"a host prepared the session at {each.at:g} s, without its lock"
            case Requested(what=what):
                requested.add(what)
            case Offered(commit=commit, copied=False) if each.life in hosts:
                if records.get(commit.seq - 1) == Closed("copied"):  # Waiting for a fork starts it.
                    continue
                for payload in (record.payload for record in commit.records if isinstance(record, Input)):
                    what = "stop" if isinstance(payload, HardStop) else "resume" * (payload == Resume())
                    if what and what not in requested:
                        yield f"record {commit.seq}: a host logged a {what} that nobody asked for"


def true_times(evidence: Evidence) -> Iterator[str]:
    """A commit has the time of its writer's wall clock, and no call times out early."""
    yield from _commit_times(evidence)
    yield from _timeouts(evidence)


def _commit_times(evidence: Evidence) -> Iterator[str]:
    """Until it closes, a session may keep to the clock as it was before a step."""
    readings: defaultdict[int, list[ClockSet]] = defaultdict(list)
    closing = None
    for each in evidence.observations:
        if isinstance(each, ClockSet):
            readings[each.life].append(each)
        elif isinstance(each, Offered) and not each.copied:
            commit, own = each.commit, readings[each.life]
            if own and not any(own[0].at - SLACK <= commit.at - it.lead <= each.at + SLACK for it in own):
                yield f"record {commit.seq}: its time is off by {commit.at - own[-1].lead - each.at:.3f} s"
            closing = commit if isinstance(commit.records[-1], Closed) else None
        elif isinstance(each, Committed) and each.commit is closing:
            readings.pop(each.life, None)


def _timeouts(evidence: Evidence) -> Iterator[str]:
    """A command's time runs from its first start. Other work stands still between owners, and starts anew."""
    operations = {each.id: each for _, each in evidence.logged(Operation)}
    leads = {each.lead for each in evidence.observations if isinstance(each, ClockSet)}
    started: dict[str, float] = {}
    for commit in evidence.commits if len(leads) == 1 else ():
        for record in commit.records:
            match record:
                case Transition(id=call, status="awaiting") if call in operations:
                    operation = operations[call]
                    runs_on = operation.recovery == "reattach" and not operation.type.startswith("agent:")
                    started[call] = started.get(call, commit.at) if runs_on else commit.at
                case ToolCallStatus(call=call, status="failed") if call in started:
                    words = text_of(record.content).partition("Timed out after ")[2].split()
                    if words and (ran := commit.at - started[call]) < float(words[0]) - SLACK:
                        yield f"call {call} timed out after {ran:.3f} s, and had {words[0]} s"
