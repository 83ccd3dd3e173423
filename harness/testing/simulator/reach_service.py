"""The situations of `reach` that take several processes."""

from collections.abc import Iterator
from typing import get_args

from harness.records import log
from harness.records.inputs import Crash, Input, Resume
from harness.testing.checkers import observations as saw
from harness.testing.checkers.evidence import Evidence
from harness.testing.simulator.plan import Part
from harness.testing.simulator.trace import Trace
from harness.testing.simulator.world import WORKER

_FAULTS = ("pause", "cut", "clock (forwards)", "clock (back)", "kill (worker)", "power (worker)")
LISTED = (
    *(f"fault: {kind}" for kind in _FAULTS),
    *(f"outage of {part}" for part in get_args(Part)),
    *(f"a lease is taken from a {which} owner" for which in ("live", "former")),
    *(f"a host resumes a session that was {how}" for how in ("crashed", "detached", "parked", "waiting")),
    *(f"{what} for another process's session" for what in ("an input", "a duplicate", "a wait")),
    *("a write by an owner that has lost its lease", "a takeover by a machine with another time"),
    *("a takeover while a command runs on the worker", "parked while a command runs on the worker"),
    "a spare host",
)


def situations(trace: Trace) -> Iterator[str]:
    for outage in trace.plan.outages:
        if any(outage.at <= each.at < outage.at + outage.lasts for each in trace.observations):
            yield f"outage of {outage.of}"
    if trace.calm_from > len(trace.plan.lives):
        yield "a spare host"
    if trace.plan.is_service:
        for evidence in trace.evidence.values():
            yield from _of_owners(trace, evidence)


def _of_owners(trace: Trace, evidence: Evidence) -> Iterator[str]:
    lives = trace.plan.lives
    holder = writer = None
    last: saw.Offered | None = None
    on_worker: set[str] = set()
    for each in evidence.observations:
        match each:
            case saw.Remark(text=text) if text.startswith("a lease"):
                yield text
            case saw.Acquired():
                holder = each.life
            case saw.Released():
                holder = None
            case saw.Effect(what=what, operation=operation) if each.life == WORKER:
                (on_worker.add if what == "started" else on_worker.discard)(operation.id)
            case saw.Acknowledged(new=new) if holder not in (None, each.life):
                yield f"{'an input' if new else 'a duplicate'} for another process's session"
            case saw.Rested() if writer not in (None, each.life):
                yield "a wait for another process's session"
            case saw.Offered(copied=False) if (
                last and holder != each.life and each.commit.seq > evidence.inherited + 1
            ):
                yield "a write by an owner that has lost its lease"
            case saw.Offered(commit=commit):
                by_host = each.life < trace.calm_from and (each.life >= len(lives) or lives[each.life].host)
                if last and by_host:
                    yield from _resumed(last.commit, commit)
                if last and by_host and writer != each.life:
                    yield from ["a takeover while a command runs on the worker"] * bool(on_worker)
                    if abs(commit.at - each.at - (last.commit.at - last.at)) > 1:
                        yield "a takeover by a machine with another time"
                if on_worker and commit.records[-1] == log.Closed("parked"):
                    yield "parked while a command runs on the worker"
                writer, last = each.life, each


def _resumed(before: log.Commit, commit: log.Commit) -> Iterator[str]:
    payloads = [record.payload for record in commit.records if isinstance(record, Input)]
    if payloads and all(isinstance(each, Crash) for each in payloads):
        yield "a host resumes a session that was crashed"
    elif isinstance(closed := before.records[-1], log.Closed) and payloads in ([], [Resume(automatic=True)]):
        yield f"a host resumes a session that was {closed.reason}"
