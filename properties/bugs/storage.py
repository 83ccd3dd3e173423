"""Bugs in the log, its lock and its snapshots."""

from unittest.mock import Mock, patch

from harness.actors.coordinator import Coordinator
from harness.actors.runtime import SessionRuntime
from harness.core.input_ids import InputIds
from harness.logs import forking, state_codec
from harness.records.log import Commit
from harness.stores.file import FileStore
from harness.stores.writer import Writer
from properties.bugs.planting import bug


def _skipping(disk, call):
    """The disk as a writer sees it that leaves out one of its calls."""
    return Mock(wraps=disk, **{f"{call}.return_value": None})


@bug("append_only", Writer, "quarantine_tail")
def keep_a_torn_tail(original, writer):
    writer._size = writer._disk.size(writer.path)
    return 0


@bug("append_only", Writer, "settle")
def trust_unsynced_records(original, writer):
    with patch.object(writer, "_disk", _skipping(writer._disk, "sync")):
        original(writer)


@bug("append_only", forking, "_inheritance")
async def note_a_fork_in_its_parent(original, store, builder, child, sources):
    async for commit in original(store, builder, child, sources):
        yield commit
    for writer, _ in store._store._writers.values():
        if writer.path.stem == builder.parent:
            writer.append(Commit(writer.tip.last_seq + 1, commit.at, commit.records[-1:]))


@bug("durable_ack", Coordinator, "_commit")
async def acknowledge_before_sync(original, coordinator, step):
    coordinator._acknowledge(step)
    await original(coordinator, step)


@bug("durable_ack", SessionRuntime, "submit")
async def acknowledge_a_duplicate_at_once(original, runtime, submission):
    return submission.input_id not in runtime.state.input_ids and await original(runtime, submission)


@bug("durable_ack", Writer, "publish")
def leave_the_folder_unsynced(original, writer):
    with patch.object(writer, "_disk", _skipping(writer._disk, "sync_folder")):
        original(writer)


@bug("single_writer", FileStore, "acquire")
async def let_a_second_writer_share_the_lock(original, store, session_id, *, create):
    held = (owner for owner in store._writers if owner.session_id == session_id)
    return next(held, None) or await original(store, session_id, create=create)


@bug("snapshot_equal", InputIds, "pack")
def keep_only_the_newest_ids_in_a_snapshot(original, ids):
    with patch.object(ids, "_packed", b""):
        return original(ids)


@bug("snapshot_equal", state_codec, "decode_state")
def lose_the_cache_s_age_in_a_snapshot(original, data):
    state = original(data)
    state.cache.used_at = None
    return state
