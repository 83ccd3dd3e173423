"""The guarantee that a snapshot is only a cache."""

from collections.abc import Iterator

from attrs import fields, frozen

from harness.core.fold import apply_commit
from harness.core.state import State
from harness.logs.snapshots import Snapshot
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.observations import Observation


@frozen(kw_only=True)
class SnapshotSeen(Observation):
    """A snapshot on its way to the store or, if `read`, from it."""

    data: bytes
    read: bool


def snapshot_equal(evidence: Evidence) -> Iterator[str]:
    """A snapshot that an opening would ignore is no breach."""
    seen = dict.fromkeys(each.data for each in evidence.seen(SnapshotSeen))
    snapshots = [snapshot for data in seen if (snapshot := Snapshot.parse(data))]
    if not snapshots:
        return
    whole, resumed = State(), dict[int, State]()
    for commit in evidence.commits:
        try:
            apply_commit(whole, commit)
        except Exception:  # `replay_equal` reports it.
            return
        for state in resumed.values():
            apply_commit(state, commit)
        for snapshot in (each for each in snapshots if each.ends_with(commit)):
            if (found := snapshot.state()) is None:
                yield f"the snapshot at record {whole.seq} is intact, and cannot be decoded"
            elif names := _differences(found, whole):
                yield f"the snapshot at record {whole.seq} differs from a full replay in {names}"
            else:
                resumed = {whole.seq: found}
    for seq, state in resumed.items():
        if names := _differences(state, whole):
            yield f"the snapshot at record {seq} and the tail differ from a full replay in {names}"


def _differences(one: State, other: State) -> str:
    names = (each.name for each in fields(State))
    return ", ".join(name for name in names if getattr(one, name) != getattr(other, name))
