"""Python functions as tools."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import attrs

from harness.errors import ConfigError, ToolError
from harness.hooks import consult
from harness.protocols import Job, JsonObject, Outcome, Part, Recovery, Text, ToolSpec, Work
from harness.records.classes import frozen
from harness.records.content import Attachment
from harness.records.text import dumps
from harness.tools.context import ToolContext
from harness.tools.signature import Signature, is_unbound_method, layers, without_partials
from harness.tools.simple import NeedsApproval, SimpleExecutor
from harness.tools.waiting import Sleep, Wait
from harness.util.calling import call_function, reporter
from harness.util.checks import check_timeout, check_tool_name

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


@frozen(kw_only=True)
class ToolOptions:
    """The keyword arguments of `tool`."""

    name: str | None = None
    description: str | None = None
    idempotent: bool = False
    needs_approval: NeedsApproval = False
    background: bool = False
    timeout: float | None = None


def options_of(function: object) -> ToolOptions | None:
    """Return the options of the outermost `tool` among a function's decorators, if there is one."""
    found = (getattr(layer, "tool_options", None) for layer in layers(function))
    return next((each for each in found if isinstance(each, ToolOptions)), None)


class FunctionTool(Generic[P, R]):
    """A tool made from a function by `tool`. It can still be called like the original function."""

    def __init__(self, function: Callable[P, R], options: Mapping[str, Any]) -> None:
        origin = without_partials(function)
        update_wrapper(self, origin, updated=())
        self.__wrapped__: Callable[..., R] = function
        # With these, `inspect.iscoroutinefunction` lets a decorator above choose its async wrapper.
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            if hasattr(origin, attribute):
                setattr(self, attribute, getattr(origin, attribute))
        self.tool_options = chosen = attrs.evolve(options_of(function) or ToolOptions(), **options)
        self._name = check_tool_name(chosen.name or getattr(origin, "__name__", type(origin).__name__))
        self._work = Work({}, bool(chosen.background), check_timeout(chosen.timeout))
        recovery: Recovery = "repeat" if chosen.idempotent else "report"
        self.executor = SimpleExecutor(f"function:{self._name}", recovery, self._run)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(
                f"the tool {self._name} is a generator: return a list, and report with ToolContext.progress"
            )

    @cached_property
    def _signature(self) -> Signature:
        if is_unbound_method(self.__wrapped__):
            raise ConfigError(
                f"the tool {self._name} is a method: take it from an object, not from its class"
            )
        return Signature(self._name, self.__wrapped__)

    @property
    def spec(self) -> ToolSpec:
        description = self.tool_options.description or self._signature.description
        return ToolSpec(self._name, description, self._signature.schema)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "FunctionTool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "FunctionTool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = self.__wrapped__
        if isinstance(function, classmethod) or (instance is not None and is_unbound_method(function)):
            bound = function.__get__(instance, owner)
            return FunctionTool(bound, attrs.asdict(self.tool_options, recurse=False))
        return self

    def translate(self, arguments: JsonObject) -> Work:
        """Validate a call's arguments and return its work. Raises `ToolError` if they are invalid."""
        values, asking = self._signature.parse(arguments), self.tool_options.needs_approval
        if callable(asking):
            asking = consult(asking, self._signature.for_predicate(values))
        return attrs.evolve(self._work, state=arguments, needs_approval=asking)

    async def _run(self, job: Job) -> Outcome:
        context = ToolContext(job.operation.key, job.session.deps, job.session.session_id, reporter(job))
        value = await call_function(self._signature.bind(job.state, context), job)
        if isinstance(value, Wait | Sleep):
            return value.outcome()
        try:
            return Outcome("completed", _content(value))
        except ValueError as error:
            # The function has had its effect, so the model must not think that it can simply try again.
            raise ToolError(
                f"The function ran to its end, but its result cannot be shown: {error}."
            ) from error


@overload
def tool(function: Callable[P, R], /, **options: Any) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    needs_approval: NeedsApproval = False,
    background: bool = False,
    timeout: float | None = None,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool from a sync or async function. Use it as `@tool`, `@tool(...)` or `tool(function)`.

    The model sees the function's name, type hints and docstring. When a call is canceled or times out, an
    async function is cancelled. A sync function's thread cannot be stopped: it is abandoned, and the model is
    told that it may still take effect.

    A function that returns a `Wait` or a `Sleep` leaves its call open, at no cost, until that is over.

    It works on methods, and above or below any decorator that uses `functools.wraps`.

    Args:
        function: The function. A parameter annotated with `ToolContext` receives the call's context.
        name: The tool's name. The default is the function's name.
        description: The tool's description. The default comes from the docstring.
        idempotent: If true, a call that a crash interrupted runs again with the same `ToolContext.key`.
            Otherwise it never runs again, and the model is told that its outcome is unknown.
        needs_approval: Whether each call waits for approval. This may be a function of the call's arguments,
            given as a dict of the validated values, with the defaults filled in.
        background: If true, the model continues without waiting, and gets the result later.
        timeout: Seconds after which a call fails. The default is `Settings.operation_timeout`.

    Returns:
        The tool or, if no function is given, a decorator that makes one.

    Raises:
        ConfigError: If the name or timeout is invalid, the function is a generator, a JSON Schema cannot
            describe a parameter, or a constraint cannot be enforced.
    """
    if function is None:
        return partial(tool, **options)
    made = FunctionTool(function, options)
    if not is_unbound_method(function):  # A method's hints may name its class, which does not exist yet.
        _ = made.spec
    return made


def _content(value: object) -> tuple[Part, ...]:
    from harness.schema import as_json

    match value:
        case None:
            return ()
        case str():
            return (Text(value),)
        case _ if isinstance(value, Attachment):
            return (value,)
        case list() | tuple() if any(isinstance(each, Attachment) for each in value):
            return tuple(part for each in value for part in _content(each))
    return (Text(dumps(as_json(value)).decode()),)
