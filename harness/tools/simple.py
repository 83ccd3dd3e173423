"""What the small built-in tools share: arguments that are strings and flags, checked against the schema."""

from collections.abc import Callable, Mapping
from typing import TypeAlias, cast

from attrs import frozen

from harness.errors import ToolError
from harness.protocols import Executor, JsonObject, ToolSpec, Work

NeedsApproval: TypeAlias = bool | Callable[[JsonObject], bool]

_JSON_TYPES = {str: "string", bool: "boolean"}


def asks(needs_approval: NeedsApproval, arguments: JsonObject, defaults: JsonObject | None = None) -> bool:
    """The model must not get past a predicate by leaving out an argument that has a default."""
    return needs_approval({**(defaults or {}), **arguments}) if callable(needs_approval) else needs_approval


def defaults_in(schema: JsonObject) -> JsonObject:
    properties = cast(JsonObject, schema["properties"]).items()
    return {
        name: each["default"] for name, each in properties if isinstance(each, dict) and "default" in each
    }


@frozen
class SimpleTool:
    name: str
    description: str
    arguments: Mapping[str, type[str] | type[bool]]
    """Strings are required, and flags optional."""
    executor: Executor
    plan: Callable[[JsonObject], Work]
    """Gets arguments of the right types."""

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
            if not isinstance(arguments.get(name), str if kind is str else bool | None):
                raise ToolError(f"{name} must be a {_JSON_TYPES[kind]}.")
        return self.plan(arguments)
