"""Where session logs are kept."""

from harness.errors import ConfigError
from harness.protocols import Store
from harness.stores.file import FileStore


def open_store(location: str | None) -> Store:
    """The store that a folder or a PostgreSQL URL names; with neither, the default folder."""
    if location is None or "://" not in location:
        return FileStore(location or None)
    # The rest of a URL may hold a password, so no message repeats it.
    scheme = location.partition("://")[0]
    raise ConfigError(f"a store is a folder or a postgresql:// URL, not a {scheme!r:.40} URL")
