"""Where session logs are kept."""

import re

from harness.errors import ConfigError
from harness.protocols import Store
from harness.stores.file import FileStore


def open_store(location: str | None) -> Store:
    """The store that a folder or a PostgreSQL URL names; with neither, the default folder."""
    # What may hold a password must not become a folder's name, which messages repeat.
    if location and re.search(r"(?i)^\s*postgres(ql)?:|(^|\s)password\s*=", location):
        from harness.stores.postgres import PostgresStore

        return PostgresStore(location)
    if location and (url := re.search(r"([\w+.-]*)://", location)):
        raise ConfigError(f"a store is a folder or a postgresql:// URL, not a {url[1]!r:.40} URL")
    return FileStore(location or None)
