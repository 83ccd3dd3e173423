"""Which of its optional parts a store really has.

A wrapper or a subclass may encrypt commits, or keep each tenant's ids apart. A part that it only forwards or
inherits would go round that, so it does not count.
"""

import inspect
from functools import cache
from typing import cast

from harness.protocols import Relay, Searchable, Snapshotting, Store

_GOES_ROUND = {"put_snapshot": {"append"}, "search": {"sessions"}, "relay": {"acquire", "append"}}


def snapshotting(store: Store) -> Snapshotting | None:
    return cast(Snapshotting, store) if _has(store, "put_snapshot") else None


def searchable(store: Store) -> Searchable | None:
    return cast(Searchable, store) if _has(store, "search") else None


def relay_of(store: Store) -> Relay | None:
    relay = getattr(store, "relay", None) if _has(store, "relay") else None
    return relay if hasattr(relay, "listen") and hasattr(relay, "post") else None


def _has(store: object, part: str) -> bool:
    declared = _declares(cast(type, type(store)), part)
    return part in getattr(store, "__dict__", ()) if declared is None else declared


@cache
def _declares(kind: type, part: str) -> bool | None:
    """`None` if no class names the part, and `False` if a subclass has since changed what it goes round."""
    changed = False
    for each in kind.__mro__:
        if part in vars(each) or part in inspect.get_annotations(each):
            return not changed
        changed |= bool(_GOES_ROUND[part] & vars(each).keys())
    return None
