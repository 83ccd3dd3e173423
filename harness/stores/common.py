"""The commit codec, checks and errors that all stores share. `harness.stores` exports most of them."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress

from harness.errors import LogError, SessionBusy, SessionExists, SessionNotFound, StorageError
from harness.protocols import SessionInfo
from harness.records.codec import decode, encode
from harness.records.log import FORMAT_VERSION, Closed, Commit, Created
from harness.records.text import dumps

MAX_BLOB = 256 * 2**20
MAX_COMMIT = 256 * 2**20
SNAPSHOT_INTERVAL = 256
"""The default for `harness.protocols.Snapshotting.snapshot_interval`, in records."""
OPENING_SIZE = 2**17
"""Enough bytes of a first commit to hold its `Created` record, with the largest metadata."""

_OPENING = re.compile(r'"at":([-+.\deE]+),"records":\[')
_decode_prefix = json.JSONDecoder().raw_decode


def check_format_version(version: object, where: object) -> None:
    """Check that this release can read a stored log.

    Args:
        version: The `FORMAT_VERSION` that was stored with the log.
        where: The log's location, for the error message.

    Raises:
        LogError: The log has another format.
    """
    if version != FORMAT_VERSION:
        raise LogError(
            f"{where} is in log format {version!r:.20}, and this release knows only format {FORMAT_VERSION}"
        )


def encode_commit(commit: Commit) -> bytes:
    """Encode a commit as one line of compact UTF-8 JSON, without a newline.

    Encoding is deterministic, so a store can recognise a repeated append by comparing bytes.

    Raises:
        StorageError: The commit is empty, cannot be written as JSON, or is larger than 256 MiB.
    """
    if not commit.records:
        raise StorageError("a commit must hold a record")
    try:
        body = dumps(encode(commit))
    except (TypeError, ValueError, RecursionError) as error:
        raise StorageError(f"the commit at record {commit.seq} is not JSON: {error}") from error
    if len(body) > MAX_COMMIT:
        raise StorageError(f"a commit of {len(body):,} bytes is over the limit of {MAX_COMMIT:,}")
    return body


def decode_commit(data: bytes, where: str) -> Commit:
    """Decode the output of `encode_commit`. Unknown top-level fields are ignored.

    Args:
        data: The stored bytes.
        where: Their location, for the error message.

    Raises:
        LogError: The bytes are not a commit that this release can read.
    """
    try:
        if not (commit := decode(json.loads(data), Commit)).records:
            raise ValueError("it holds no record")
        return commit
    except (ValueError, RecursionError) as error:
        raise LogError(f"{where}: this release cannot read the commit: {error}") from error


def not_found_error(session_id: str, where: object) -> SessionNotFound:
    """Return the error for a session that is not in the store named by `where`."""
    return SessionNotFound(f"no session {session_id} in {where}")


def busy_error(session_id: str) -> SessionBusy:
    """Return the error for a session that another writer owns."""
    return SessionBusy(f"session {session_id} is busy: another writer has it open")


def exists_error(session_id: str, where: object) -> SessionExists:
    """Return the error for creating a session that is already in the store named by `where`."""
    return SessionExists(f"session {session_id} already exists in {where}")


def not_owner_error(session_id: str) -> StorageError:
    """Return the error for a write by an owner that has released or lost its session."""
    return StorageError(f"this writer no longer owns session {session_id}")


def no_commits_error(session_id: str) -> StorageError:
    """Return the error for a call of `Store.create` with no commits."""
    return StorageError(f"cannot create session {session_id} without a commit")


def out_of_order_error(commit: Commit, last_seq: int) -> StorageError:
    """Return the error for a commit that does not start right after record `last_seq`."""
    return StorageError(f"a commit that starts at record {commit.seq} cannot follow record {last_seq}")


def blob_hash(data: bytes) -> str:
    """Return the key of a blob: its SHA-256 in lower-case hex."""
    return hashlib.sha256(data).hexdigest()


def check_blob_size(data: bytes) -> bytes:
    """Return `data` if it is small enough to store as a blob.

    Raises:
        StorageError: The blob is larger than 256 MiB.
    """
    if len(data) > MAX_BLOB:
        raise StorageError(f"a blob of {len(data):,} bytes is over the limit of {MAX_BLOB:,}")
    return data


def check_blob_hash(sha256: str) -> str:
    """Return `sha256` if it is a well-formed blob key, and so safe to use in a path.

    Raises:
        StorageError: The key is not 64 lower-case hex digits.
    """
    if not (isinstance(sha256, str) and re.fullmatch(r"[0-9a-f]{64}", sha256)):
        raise StorageError(f"{sha256!r:.80} is not a SHA-256 in lower-case hex")
    return sha256


def verify_blob(session_id: str, sha256: str, data: bytes | None) -> bytes:
    """Return a blob that was read from storage, after checking it against its key.

    Args:
        session_id: The blob's session, for the error message.
        sha256: The key that was looked up.
        data: The stored bytes, or `None` if there were none.

    Raises:
        StorageError: The blob is missing.
        LogError: The bytes do not match the key.
    """
    if data is None:
        raise StorageError(f"session {session_id} has no blob {sha256}")
    if blob_hash(data) != sha256:
        raise LogError(f"blob {sha256} of session {session_id} is damaged")
    return data


def session_info(session_id: str, last: Commit) -> SessionInfo:
    """Return a session's entry for `Store.sessions`, given its last commit."""
    if isinstance(record := last.records[-1], Closed):
        return SessionInfo(session_id, last.at, last.last_seq, record.reason, record.wake_at)
    return SessionInfo(session_id, last.at, last.last_seq, None)


def read_opening(data: bytes) -> tuple[float, Created | None, str | None]:
    """Return the time, the `Created` record and the workspace of an encoded first commit, given its start.

    The rest of the commit, which may hold a long history, is not parsed. Damage gives 0 or `None`.
    """
    text, at, created, workspace = data[:OPENING_SIZE].decode(errors="replace"), 0.0, None, None
    with suppress(ValueError, RecursionError):
        if found := _OPENING.search(text):
            at = float(found[1])
            if text.startswith('{"type":"created"', found.end()):
                fields, end = _decode_prefix(text, found.end())
                created = decode(fields, Created)
                if text.startswith(',{"type":"setup"', end):
                    workspace = decode(_decode_prefix(text, end + 1)[0].get("workspace", ""), str)
    return at, created, workspace


def newest_first(sessions: Iterable[SessionInfo]) -> list[SessionInfo]:
    """Sort sessions as `Store.sessions` must: most recently written first, then by id."""
    return sorted(sessions, key=lambda info: (-info.updated, info.id))


def how_to_salvage(session_id: str) -> str:
    """Advice for the error about a damaged log."""
    return f"harness fork {session_id} copies all that comes before it"
