"""What a tool's function can know about the call that it serves."""

from collections.abc import Callable
from typing import Any, Generic, cast

from attrs import field
from typing_extensions import TypeVar

from harness.records.classes import frozen

Deps = TypeVar("Deps", covariant=True, default=Any)


@frozen
class ToolContext(Generic[Deps]):
    """Information about the current call, passed to any tool parameter annotated with this type.

    The parameter is hidden from the model. `ToolContext[T]` tells a type checker that `deps` is a `T`.
    """

    key: str = ""
    """An idempotency key: the same in every run of this call, and different for every other call.

    It is also the id to give to `complete`, for a tool that returns a `Wait`.
    """
    deps: Deps = cast(Any, None)
    """The `deps` value that was passed to `run` or `open`."""
    session_id: str = ""
    """The id of the session that made the call."""
    _report: Callable[[str], None] = field(default=lambda text: None, repr=False)

    def progress(self, text: str) -> None:
        """Report progress to event readers, and to the model if it peeks. Safe to call from any thread.

        Args:
            text: The latest status. It replaces the previous one.
        """
        self._report(str(text))
