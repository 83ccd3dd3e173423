"""Session stores, and the helpers for writing one.

A `Store` keeps each commit as the bytes from `encode_commit`, and reads it back with `decode_commit`. The
other helpers are the checks and errors that every store needs. The built-in stores use these same helpers.
Test a new store with `harness.testing.StoreConformance`.
"""

import re

from harness.errors import ConfigError
from harness.protocols import Store
from harness.records.log import FORMAT_VERSION, check_session_id
from harness.stores.common import (
    SNAPSHOT_INTERVAL,
    blob_hash,
    busy_error,
    check_blob_hash,
    check_blob_size,
    check_format_version,
    decode_commit,
    encode_commit,
    exists_error,
    newest_first,
    no_commits_error,
    not_found_error,
    not_owner_error,
    out_of_order_error,
    read_opening,
    session_info,
    verify_blob,
)
from harness.stores.file import FileStore

__all__ = [
    "FORMAT_VERSION",
    "SNAPSHOT_INTERVAL",
    "blob_hash",
    "busy_error",
    "check_blob_hash",
    "check_blob_size",
    "check_format_version",
    "check_session_id",
    "decode_commit",
    "encode_commit",
    "exists_error",
    "newest_first",
    "no_commits_error",
    "not_found_error",
    "not_owner_error",
    "open_store",
    "out_of_order_error",
    "read_opening",
    "session_info",
    "verify_blob",
]


def open_store(location: str | None) -> Store:
    """Return the store at a location. No file or connection is opened yet.

    Args:
        location: A directory, a `postgresql://` URL, or `None` for the default directory.

    Raises:
        ConfigError: The location is a malformed PostgreSQL URL, or a URL of another kind.
    """
    # Text that may contain a password must not become a directory name, since errors quote those.
    if location and re.search(r"(?i)^\s*postgres(ql)?:|(^|\s)password\s*=", location):
        from harness.stores.postgres import PostgresStore

        return PostgresStore(location)
    if location and (url := re.search(r"([\w+.-]*)://", location)):
        raise ConfigError(f"a store is a directory or a postgresql:// URL, not a {url[1]!r:.40} URL")
    return FileStore(location or None)
