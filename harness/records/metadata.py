"""A session's metadata: a few names and values that are logged when it is created, and never change."""

from collections.abc import Mapping
from typing import TypeAlias

from harness.errors import InputError
from harness.records.text import well_formed

Metadata: TypeAlias = Mapping[str, str]

MAX_ENTRIES = 32
MAX_CHARACTERS = 8192
"""Of all names and values together."""


def check_metadata(metadata: Metadata | None) -> dict[str, str]:
    """Return a sorted copy of valid metadata. Raises `InputError` for any other."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dict, not {type(metadata).__name__}")
    if len(metadata) > MAX_ENTRIES:
        raise InputError(f"the metadata has {len(metadata):,} entries, and the limit is {MAX_ENTRIES}")
    for name, value in metadata.items():
        if not (isinstance(name, str) and name):
            raise InputError(f"a name in metadata must be text that is not empty, not {name!r:.80}")
        if not isinstance(value, str):
            raise InputError(f"the metadata {name!r:.80} must be text, not {type(value).__name__}")
    if (size := sum(len(name) + len(value) for name, value in metadata.items())) > MAX_CHARACTERS:
        raise InputError(f"the metadata has {size:,} characters, and the limit is {MAX_CHARACTERS:,}")
    for name, value in metadata.items():
        if well_formed(name) != name or well_formed(value) != value:
            raise InputError(f"the metadata {name!r:.80} is not valid Unicode")
    # `str` of an enum's member would give its name, where JSON gives its value.
    return {"".join(name): "".join(value) for name, value in sorted(metadata.items())}


def check_same_metadata(logged: Metadata, given: Metadata) -> None:
    """Raise `InputError` unless the session has all of `given`. The error does not quote what it has."""
    for name, value in given.items():
        if logged.get(name) != value:
            raise InputError(
                f"this session was not created with the metadata {name!r:.80} = {value!r:.80}, "
                "and metadata never changes"
            )
