"""Python functions as tools."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints, overload

import attrs
import trio
from attrs import field, frozen

from harness.errors import ConfigError, ToolError
from harness.protocols import Image, Job, JsonObject, Outcome, Part, Recovery, Text, ToolSpec, Work
from harness.tools.simple import NeedsApproval, asks, defaults_in
from harness.util.checks import check_timeout, check_tool_name
from harness.util.loops import AWAITER

P = ParamSpec("P")
R = TypeVar("R")

ABANDONED = "Outcome unknown: its thread cannot be stopped, and may still take effect."


@frozen
class ToolContext:
    """A function that declares a parameter of this type gets one. The model does not see it."""

    key: str = ""
    """The same in every run of this call, and in no other call: an idempotency key."""
    deps: Any = None
    """What the caller gave to `run` or `open`."""
    session_id: str = ""
    _report: Callable[[str], None] = field(default=lambda text: None, repr=False)

    def progress(self, text: str) -> None:
        """Tell readers of events, and the model if it looks. Any thread may call this."""
        self._report(str(text))


class FunctionTool(Generic[P, R]):
    """It can still be called as the function that it was made from."""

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

        from harness.schema import Shape

        origin = _origin(function)
        name = check_tool_name(name or getattr(origin, "__name__", type(origin).__name__))
        docstring = docstring_parser.parse(inspect.getdoc(origin) or "")
        self._parameters = _Parameters(name, function)
        self._shape = Shape(self._parameters.as_class(), f"the tool {name}")
        notes = {each.arg_name: each.description for each in docstring.params} | self._parameters.notes
        for parameter, schema in self._shape.schema["properties"].items():
            if note := notes.get(parameter):
                schema["description"] = note
        self._defaults = defaults_in(self._shape.schema)

        update_wrapper(self, origin, updated=())
        self._function: Callable[..., R] = function
        self._needs_approval = needs_approval
        self._work = Work({}, bool(background), check_timeout(timeout))
        self.spec = ToolSpec(name, description or (docstring.description or "").strip(), self._shape.schema)
        self.executor = FunctionExecutor(f"function:{name}", "repeat" if idempotent else "report", self._bind)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        raise ConfigError(
            f"{self.spec.name} is a method: leave it plain, and pass harness.tool(object.method)"
        )

    def translate(self, arguments: JsonObject) -> Work:
        self._values(arguments)
        asking = asks(self._needs_approval, arguments, self._defaults)
        return attrs.evolve(self._work, state=arguments, needs_approval=asking)

    def _values(self, arguments: JsonObject) -> dict[str, Any]:
        try:
            checked = self._shape.parse(arguments)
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
    """Make a tool of a function, sync or async. Its hints and docstring are what the model sees.

    After a crash, an `idempotent` function is run again with the same key; any other is never run again.
    `needs_approval` may be a function of the call's arguments, as a dict with the defaults filled in.
    """
    return partial(tool, **options) if function is None else FunctionTool(function, **options)


def _origin(function: Callable[..., Any]) -> Callable[..., Any]:
    return _origin(function.func) if isinstance(function, partial) else function


class _Parameters:
    """Sorts a function's parameters into those that the model fills and those that get the context."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        origin = _origin(function)
        try:
            signature = inspect.signature(function)
            annotated = origin if inspect.isroutine(origin) else type(origin).__call__
            self._hints = get_type_hints(annotated, include_extras=True)
        except (NameError, TypeError, ValueError) as error:
            raise ConfigError(f"the hints of the tool {name} cannot be read: {error}") from error
        bound = function.keywords if isinstance(function, partial) else {}
        self._all = [each for each in signature.parameters.values() if each.name not in bound]
        if starred := [each for each in self._all if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]:
            raise ConfigError(f"the tool {name} takes {starred[0]}, which a schema cannot describe")
        self.positional_only = [each.name for each in self._all if each.kind == each.POSITIONAL_ONLY]
        self.contexts = [
            key for key, hint in self._hints.items() if hint in (ToolContext, ToolContext | None)
        ]
        self.notes = {
            key: note
            for key, hint in self._hints.items()
            if get_origin(hint) is Annotated
            for note in get_args(hint)[1:]
            if isinstance(note, str)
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


@frozen
class FunctionExecutor:
    type: str
    recovery: Recovery
    bind: Callable[[JsonObject, ToolContext], partial[Any]]
    version: int = 1

    async def run(self, job: Job) -> Outcome:
        context = ToolContext(job.operation.key, job.session.deps, job.session.session_id, _reporter(job))
        call = self.bind(job.state, context)
        try:
            if inspect.iscoroutinefunction(call):
                value = await AWAITER.get()(call)
            elif inspect.isawaitable(made := await _in_thread(call, job)):
                value = await AWAITER.get()(lambda: made)
            else:
                value = made
        except SystemExit as error:
            raise ToolError(f"The function tried to exit the program, with {error.code!r}.") from error
        return Outcome("completed", _content(value))


async def _in_thread(call: Callable[[], Any], job: Job) -> Any:
    made = []
    try:
        # Trio's shared limiter is left to the store, which slow functions must not starve.
        await trio.to_thread.run_sync(
            lambda: made.append(call()), abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
    except trio.Cancelled:
        job.latest = f"{ABANDONED}\n{job.latest}".strip()
        raise
    return made[0]


def _reporter(job: Job) -> Callable[[str], None]:
    token = trio.lowlevel.current_trio_token()

    def report(text: str) -> None:
        if trio.lowlevel.in_trio_task() and trio.lowlevel.current_trio_token() is token:
            job.progress(text)
        else:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(job.progress, text)

    return report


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
