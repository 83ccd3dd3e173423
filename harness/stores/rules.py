"""The checks and messages that all stores share."""

import hashlib
import re
from collections.abc import Iterable

from harness.errors import LogError, SessionBusy, SessionExists, SessionNotFound, StorageError
from harness.protocols import SessionInfo
from harness.records.log import Closed, Commit

MAX_BLOB = 256 * 2**20
FIRST_POLL, SLOWEST_POLL = 0.01, 0.25
"""Seconds between a follower's looks, which grow rarer while nothing is written."""


def not_found(session_id: str, where: object) -> SessionNotFound:
    return SessionNotFound(f"no session {session_id} in {where}")


def busy(session_id: str) -> SessionBusy:
    return SessionBusy(f"session {session_id} is busy: another writer has it open")


def exists(session_id: str, where: object) -> SessionExists:
    return SessionExists(f"session {session_id} already exists in {where}")


def not_owner(session_id: str) -> StorageError:
    return StorageError(f"this writer no longer owns session {session_id}")


def no_commits(session_id: str) -> StorageError:
    return StorageError(f"cannot create session {session_id} without a commit")


def out_of_order(commit: Commit, last_seq: int) -> StorageError:
    return StorageError(f"a commit that starts at record {commit.seq} cannot follow record {last_seq}")


def blob_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def check_size(data: bytes) -> bytes:
    if len(data) > MAX_BLOB:
        raise StorageError(f"a blob of {len(data):,} bytes is over the limit of {MAX_BLOB:,}")
    return data


def check_hash(sha256: str) -> str:
    if not (isinstance(sha256, str) and re.fullmatch(r"[0-9a-f]{64}", sha256)):
        raise StorageError(f"{sha256!r:.80} is not a SHA-256 in lower-case hex")
    return sha256


def check_blob(session_id: str, sha256: str, data: bytes | None) -> bytes:
    if data is None:
        raise StorageError(f"session {session_id} has no blob {sha256}")
    if blob_hash(data) != sha256:
        raise LogError(f"blob {sha256} of session {session_id} is damaged")
    return data


def describe(session_id: str, last: Commit) -> SessionInfo:
    record = last.records[-1]
    return SessionInfo(
        session_id, last.at, last.last_seq, record.reason if isinstance(record, Closed) else None
    )


def newest_first(sessions: Iterable[SessionInfo]) -> list[SessionInfo]:
    return sorted(sessions, key=lambda info: (-info.updated, info.id))
