"""Calls the program's `agent_for` and `deps_for`, which may or may not take a session's metadata."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias, TypeVar

from harness.errors import ConfigError
from harness.records.metadata import Metadata
from harness.util.containment import call_for_program

T = TypeVar("T")
ForSession: TypeAlias = Callable[[str], T] | Callable[[str, dict[str, str]], T]


def for_session(name: str, function: ForSession[object]) -> Callable[[str, Metadata], Awaitable[object]]:
    """Only a second parameter without a default gets the metadata: `lambda id, agent=agent:` is common."""
    if not callable(function):
        raise ConfigError(f"{name} must be a function of a session's id, not {function!r:.80}")
    call: Callable[..., object] = function
    count = 2 if _wants_metadata(function) else 1

    async def called(session_id: str, metadata: Metadata) -> object:
        return await call_for_program(lambda given: call(*given), (session_id, dict(metadata))[:count])

    return called


def _wants_metadata(function: Callable[..., object]) -> bool:
    try:
        outer, inner = (inspect.signature(function, follow_wrapped=each) for each in (False, True))
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return False
    if not (_takes(outer, 2) and _takes(outer, 1)):
        return _takes(outer, 2)
    # A decorator that takes any arguments may supply the second one itself, so there the name decides.
    return not _takes(inner, 1) and list(inner.parameters)[1:2] == ["metadata"]


def _takes(signature: inspect.Signature, count: int) -> bool:
    with suppress(TypeError):
        signature.bind(*range(count))
        return True
    return False
