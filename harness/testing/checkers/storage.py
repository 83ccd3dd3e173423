"""The guarantees about the log itself."""

from collections.abc import Iterator

from harness.records.inputs import Input
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Acknowledged, Acquired, Committed, Offered, Released


def append_only(evidence: Evidence) -> Iterator[str]:
    expected = 1
    for commit in evidence.commits:
        if commit.seq != expected:
            yield f"record {commit.seq} stands where record {expected} should"
        expected = commit.seq + len(commit.records)
    if not evidence.observations:
        return
    stored = {commit.seq: commit for commit in evidence.commits}
    for promised in evidence.seen(Committed):
        if (found := stored.get(promised.commit.seq)) != promised.commit:
            yield f"the commit at record {promised.commit.seq} was {'changed' if found else 'lost'}"
    offered = {
        each.commit.seq for each in evidence.seen(Offered) if stored.get(each.commit.seq) == each.commit
    }
    for seq in sorted(stored.keys() - offered):
        yield f"no writer of this session made the commit at record {seq}"


def durable_ack(evidence: Evidence) -> Iterator[str]:
    logged = {record.id: seq for seq, record in reversed(evidence.logged(Input))}
    for ack in evidence.seen(Acknowledged):
        if ack.input_id not in logged:
            yield f"input {ack.input_id} was acknowledged, and is not in the log"
        elif logged[ack.input_id] > ack.on_disk:
            yield f"input {ack.input_id} was acknowledged before it was on disk"


def single_writer(evidence: Evidence) -> Iterator[str]:
    """An owner is released when it dies, and when its lease is taken while it is paused or cut off."""
    holders = 0
    for each in evidence.observations:
        match each:
            case Acquired():
                if holders:
                    yield f"a second writer got the session at {each.at:g} s"
                holders += 1
            case Released():
                holders -= 1
