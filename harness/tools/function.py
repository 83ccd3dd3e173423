"""Python functions as tools. An async function runs in the operation's task, and a sync one in a thread."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints, overload

import attrs
from attrs import field, frozen

from harness.errors import ConfigError, ToolError
from harness.protocols import Image, Job, JsonObject, Outcome, Part, Recovery, Text, ToolSpec, Work
from harness.tools.calling import call_function, reporter
from harness.tools.simple import NeedsApproval, SimpleExecutor, asks, defaults_in
from harness.util.checks import check_timeout, check_tool_name

P = ParamSpec("P")
R = TypeVar("R")


@frozen
class ToolContext:
    """Information about the current call, passed to any tool parameter annotated with this type.

    The parameter is hidden from the model.
    """

    key: str = ""
    """An idempotency key: the same in every run of this call, and different for every other call."""
    deps: Any = None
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


class FunctionTool(Generic[P, R]):
    """A tool made from a function by `tool`. It can still be called like the original function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        idempotent: bool = False,
        needs_approval: NeedsApproval = False,
        background: bool = False,
        timeout: float | None = None,
    ) -> None:
        import docstring_parser

        from harness.schema import TypeSchema

        origin = _origin(function)
        name = check_tool_name(name or getattr(origin, "__name__", type(origin).__name__))
        docstring = docstring_parser.parse(inspect.getdoc(origin) or "")
        self._parameters = _Parameters(name, function)
        self._input = TypeSchema(self._parameters.as_class(), f"the tool {name}")
        descriptions = {
            each.arg_name: each.description for each in docstring.params
        } | self._parameters.descriptions
        for parameter, schema in self._input.schema["properties"].items():
            if text := descriptions.get(parameter):
                schema["description"] = text
        self._defaults = defaults_in(self._input.schema)

        update_wrapper(self, origin, updated=())
        self._function: Callable[..., R] = function
        self._needs_approval = needs_approval
        self._work = Work({}, bool(background), check_timeout(timeout))
        self.spec = ToolSpec(name, description or (docstring.description or "").strip(), self._input.schema)
        recovery: Recovery = "repeat" if idempotent else "report"
        self.executor = SimpleExecutor(f"function:{name}", recovery, partial(_run_function, self._bind))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        raise ConfigError(
            f"{self.spec.name} is a method: remove the decorator and pass harness.tool(object.method)"
        )

    def translate(self, arguments: JsonObject) -> Work:
        """Validate a call's arguments and return its work. Raises `ToolError` if they are invalid."""
        self._values(arguments)
        asking = asks(self._needs_approval, arguments, self._defaults)
        return attrs.evolve(self._work, state=arguments, needs_approval=asking)

    def _values(self, arguments: JsonObject) -> dict[str, Any]:
        try:
            checked = self._input.parse(arguments)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from error
        return attrs.asdict(checked, recurse=False)

    def _bind(self, arguments: JsonObject, context: ToolContext) -> partial[Any]:
        values = self._values(arguments) | dict.fromkeys(self._parameters.contexts, context)
        positional = [values.pop(name) for name in self._parameters.positional_only]
        return partial(self._function, *positional, **values)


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

    Args:
        function: The function. A parameter annotated with `ToolContext` receives the call's context.
        name: The tool's name. The default is the function's name.
        description: The tool's description. The default comes from the docstring.
        idempotent: If true, a call that a crash interrupted runs again with the same `ToolContext.key`.
            Otherwise it never runs again, and the model is told that its outcome is unknown.
        needs_approval: Whether each call waits for approval. This may be a function of the call's arguments,
            given as a dict with the defaults filled in.
        background: If true, the model continues without waiting, and gets the result later.
        timeout: Seconds after which a call fails. The default is `Settings.operation_timeout`.

    Returns:
        The tool or, if no function is given, a decorator that makes one.

    Raises:
        ConfigError: If the name or timeout is invalid, or a JSON Schema cannot describe the parameters.
    """
    return partial(tool, **options) if function is None else FunctionTool(function, **options)


def _origin(function: Callable[..., Any]) -> Callable[..., Any]:
    return _origin(function.func) if isinstance(function, partial) else function


class _Parameters:
    """Splits a function's parameters into those that the model fills and those that receive the context."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        origin = _origin(function)
        try:
            signature = inspect.signature(function)
            annotated = origin if inspect.isroutine(origin) else type(origin).__call__
            self._hints = get_type_hints(annotated, include_extras=True)
        except (NameError, TypeError, ValueError) as error:
            raise ConfigError(f"the type hints of the tool {name} cannot be read: {error}") from error
        bound = function.keywords if isinstance(function, partial) else {}
        self._all = [each for each in signature.parameters.values() if each.name not in bound]
        if starred := [each for each in self._all if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]:
            raise ConfigError(f"the tool {name} takes {starred[0]}, which a schema cannot describe")
        self.positional_only = [each.name for each in self._all if each.kind == each.POSITIONAL_ONLY]
        self.contexts = [
            key for key, hint in self._hints.items() if hint in (ToolContext, ToolContext | None)
        ]
        self.descriptions = {
            key: text
            for key, hint in self._hints.items()
            if get_origin(hint) is Annotated
            for text in get_args(hint)[1:]
            if isinstance(text, str)
        }

    def as_class(self) -> type:
        fields = {
            each.name: attrs.field(
                default=attrs.NOTHING if each.default is each.empty else each.default, alias=each.name
            )
            for each in self._all
            if each.name not in self.contexts
        }
        namespace = fields | {"__annotations__": {name: self._hints.get(name, Any) for name in fields}}
        return attrs.define(type("Arguments", (), namespace), kw_only=True, slots=False, eq=False, repr=False)


async def _run_function(bind: Callable[[JsonObject, ToolContext], partial[Any]], job: Job) -> Outcome:
    """Call the function, and convert its return value to a result."""
    context = ToolContext(job.operation.key, job.session.deps, job.session.session_id, reporter(job))
    return Outcome("completed", _content(await call_function(bind(job.state, context), job)))


def _content(value: object) -> tuple[Part, ...]:
    match value:
        case None:
            return ()
        case str():
            return (Text(value),)
        case Image():
            return (value,)
        case list() | tuple() if any(isinstance(each, Image) for each in value):
            return tuple(part for each in value for part in _content(each))
    import msgspec

    try:
        return (Text(msgspec.json.encode(value, enc_hook=str).decode()),)
    except (TypeError, ValueError, RecursionError):
        # The function has had its effect, so the model must not be told that it failed.
        return (Text(repr(value)),)
