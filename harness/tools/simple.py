"""Shared by the built-in tools: approval checks, and tools and executors made from functions."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, cast

from harness.errors import ToolError
from harness.hooks import consult
from harness.protocols import Executor, Job, JsonObject, Outcome, Recovery, ToolSpec, Work
from harness.records.classes import frozen

NeedsApproval: TypeAlias = (
    bool | Callable[[Mapping[str, Any]], bool] | Callable[[Mapping[str, Any], Any], bool]
)
"""Whether a call must wait for approval: a constant, or a function of the arguments and perhaps deps."""

_JSON_TYPES = {str: "string", bool: "boolean"}


def asks(needs_approval: NeedsApproval, arguments: JsonObject, defaults: JsonObject | None = None) -> bool:
    """Return whether a call with these arguments needs approval.

    A predicate sees `defaults` filled in, so the model cannot bypass it by omitting an argument.
    """
    return (
        consult(needs_approval, {**(defaults or {}), **arguments})
        if callable(needs_approval)
        else needs_approval
    )


def flag(arguments: JsonObject, name: str) -> bool:
    """Return an optional boolean argument, which may be quoted. Raises `ToolError` for anything else."""
    match arguments.get(name):
        case True | "true" | "True":
            return True
        case None | False | "false" | "False":
            return False
    raise ToolError(f"{name} must be true or false.")


def defaults_in(schema: JsonObject) -> JsonObject:
    """Return the default values of an object schema's properties, by name."""
    properties = cast(JsonObject, schema["properties"]).items()
    return {
        name: each["default"] for name, each in properties if isinstance(each, dict) and "default" in each
    }


@frozen
class SimpleExecutor:
    """An executor that runs a job by calling `function`."""

    type: str
    recovery: Recovery
    function: Callable[[Job], Awaitable[Outcome]]
    version: int = 1

    async def run(self, job: Job) -> Outcome:
        return await self.function(job)


@frozen
class SimpleTool:
    """A tool that builds its schema from `arguments` and checks each call against it."""

    name: str
    description: str
    arguments: Mapping[str, type[str] | type[bool]]
    """Each argument's type. Strings are required, and booleans are optional."""
    executor: Executor
    plan: Callable[[JsonObject], Work]
    """Turns arguments, whose types have been checked, into work."""

    @property
    def spec(self) -> ToolSpec:
        properties = {name: {"type": _JSON_TYPES[kind]} for name, kind in self.arguments.items()}
        required = [name for name, kind in self.arguments.items() if kind is str]
        schema = {"type": "object", "properties": properties, "required": required}
        return ToolSpec(self.name, self.description, schema)

    def translate(self, arguments: JsonObject) -> Work:
        if extra := [name for name in arguments if name not in self.arguments]:
            raise ToolError(f"{self.name} takes {', '.join(self.arguments)}, not {extra[0]!r:.100}.")
        for name, kind in self.arguments.items():
            if kind is str and not isinstance(arguments.get(name), str):
                raise ToolError(f"{name} must be a string.")
        flags = {name: flag(arguments, name) for name in arguments if self.arguments[name] is bool}
        return self.plan({**arguments, **flags})
