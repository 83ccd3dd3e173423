"""The program's own functions that watch over a session: hooks, the validator, and approval predicates."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias

from harness.errors import ConfigError
from harness.protocols import JsonObject, Tool, Work
from harness.records.classes import frozen
from harness.records.operations import Ending


@frozen
class CallInfo:
    """A tool call, as a hook sees it."""

    id: str
    """The call's id within its session."""
    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """The arguments as JSON values. Those that the model left out are missing."""
    session_id: str
    """The session that made the call, which may be a subagent's."""
    key: str
    """The same as `ToolContext.key`. A hook that a crash interrupted runs again with the same key."""


@frozen
class CallOutput:
    """The text of a call's result, or of its output so far, as `after_call` sees it."""

    status: Literal[Ending, "running"]
    """How the call ended; `running` for a progress report, a peek or a heartbeat."""
    text: str
    """The text. Images and documents are not part of it."""


_Arguments: TypeAlias = Mapping[str, Any] | None
BeforeCall: TypeAlias = Callable[[CallInfo, Any], _Arguments | Awaitable[_Arguments]]
AfterCall: TypeAlias = Callable[[CallInfo, CallOutput, Any], str | Awaitable[str | None] | None]
ValidateAnswer: TypeAlias = Callable[[Any, Any], object]


@frozen
class Hooks:
    before: tuple[BeforeCall, ...] = ()
    after: tuple[AfterCall, ...] = ()
    validate: ValidateAnswer | None = None

    @classmethod
    def of(
        cls, before: BeforeCall | None, after: AfterCall | None, validate: ValidateAnswer | None
    ) -> "Hooks":
        _check("before_call", before, "call", "deps")
        _check("after_call", after, "call", "output", "deps")
        _check("validate_answer", validate, "answer", "deps")
        return cls(() if before is None else (before,), () if after is None else (after,), validate)

    @property
    def names(self) -> tuple[str, ...]:
        given = {"before_call": self.before, "after_call": self.after, "validate_answer": self.validate}
        return tuple(name for name, hook in given.items() if hook not in ((), None))

    def within(self, parent: "Hooks") -> "Hooks":
        """A subagent's hooks. The parent's come last, so that delegating is no way around them."""
        return Hooks(_joined(self.before, parent.before), _joined(self.after, parent.after), self.validate)


def _joined(own: tuple[Any, ...], above: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*(each for each in own if each not in above), *above)


def _check(name: str, function: Callable[..., object] | None, *parameters: str) -> None:
    if function is not None and not (callable(function) and _takes(function, len(parameters))):
        raise ConfigError(f"{name} must be a function of ({', '.join(parameters)}), not {function!r:.80}")


def _takes(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


_DEPS: ContextVar[object] = ContextVar("deps", default=None)


def translate_with(deps: object, tool: Tool, arguments: JsonObject) -> Work:
    """`tool.translate`, during which `consult` can reach `deps`."""
    token = _DEPS.set(deps)
    try:
        return tool.translate(arguments)
    finally:
        _DEPS.reset(token)


def consult(predicate: Callable[..., bool], arguments: JsonObject) -> bool:
    """Call an approval predicate. It gets the deps only if it cannot do without a second argument."""
    return predicate(arguments) if _takes(predicate, 1) else predicate(arguments, _DEPS.get())
