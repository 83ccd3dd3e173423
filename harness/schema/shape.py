"""A schema paired with its parser, and the error that a parser raises."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from harness.records.classes import frozen

Schema: TypeAlias = dict[str, Any]

MAX_PROBLEMS = 10
ANY_KIND = frozenset({"null", "boolean", "number", "string", "array", "object"})
_KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class Invalid(Exception):
    """A value does not fit. Each problem is a message, and the path from that value to the part at fault."""

    def __init__(self, *problems: tuple[str, str]) -> None:
        self.problems = problems[:MAX_PROBLEMS]

    def __str__(self) -> str:
        return "; ".join(f"{message:.300} @ ${path:.200}" for message, path in self.problems)


@frozen
class Shape:
    """The JSON form of one type."""

    schema: Schema
    convert: Callable[[Any], Any]
    kinds: frozenset[str] = ANY_KIND
    """The kinds of JSON value that `convert` may accept."""

    def parse(self, value: Any) -> Any:
        """Convert a JSON value, or raise `Invalid`.

        Models often quote a value, as in `"30"` or `"[1]"`. Where no string could fit, that has one meaning.
        """
        if isinstance(value, str) and "string" not in self.kinds:
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(value)
        if kind_of(value) not in self.kinds:
            wanted = " or ".join(_with_article(kind) for kind in sorted(self.kinds))
            raise Invalid((f"expected {wanted}, got {value!r:.80}", ""))
        try:
            return self.convert(value)
        except (Invalid, RecursionError):
            raise
        except Exception as error:  # A program's validators may raise anything.
            # attrs validators put the attribute and the value after their message.
            raise Invalid((str(error.args[0]) if error.args else type(error).__name__, "")) from error


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "null")


def _with_article(kind: str) -> str:
    return kind if kind == "null" else f"an {kind}" if kind[0] in "ao" else f"a {kind}"


def parse_each(parts: Iterable[tuple[str | int, Shape, Any]]) -> list[Any]:
    """Parse the members of an array or object, given as key, shape and value, and report all that fail."""
    parsed, problems = [], []
    for key, shape, value in parts:
        try:
            parsed.append(shape.parse(value))
        except Invalid as error:
            problems += [(message, step(key) + path) for message, path in error.problems]
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise Invalid(*problems)
    return parsed


def step(key: str | int) -> str:
    return f"[{key}]" if isinstance(key, int) else f".{key}"


def resolved(schema: Schema, definitions: Mapping[str, Schema]) -> Schema:
    """Follow a schema's reference, if it is one."""
    return definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)


def subschemas(schema: object) -> Iterator[Schema]:
    """Yield a schema and all that it holds, without mistaking a property's name or a default for one."""
    if not isinstance(schema, dict):
        return
    inner = [schema.get(key) for key in ("items", "additionalProperties", "propertyNames", "contentSchema")]
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        inner += schema.get(key, ())
    for key in ("properties", "patternProperties", "$defs"):
        inner += schema.get(key, {}).values()
    yield schema
    for each in inner:
        yield from subschemas(each)


def any_of(schemas: Iterable[Schema]) -> Schema:
    distinct: list[Schema] = []
    for schema in schemas:
        if schema not in distinct:
            distinct.append(schema)
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}


def described(schema: Schema, text: str | None) -> Schema:
    return schema | {"description": text} if text else schema


def is_pydantic(thing: object) -> bool:
    """Whether a class or an annotation belongs to pydantic, or tells pydantic how to validate it."""
    cls = thing if isinstance(thing, type) else type(thing)
    return (
        hasattr(cls, "__get_pydantic_core_schema__")
        or hasattr(cls, "__pydantic_validator__")
        or hasattr(cls, "__pydantic_config__")
        or any(base.__module__.partition(".")[0] in ("pydantic", "pydantic_core") for base in cls.__mro__)
    )


def check_pydantic(*things: object) -> None:
    """Raise `TypeError` if pydantic is too old, or if one of these belongs to its first version."""
    version = getattr(sys.modules.get("pydantic"), "VERSION", "2.12")
    if tuple(map(int, version.split(".")[:2])) < (2, 12):
        raise TypeError(f"pydantic {version} is installed, and its types need 2.12 or later")
    for thing in things:
        cls = thing if isinstance(thing, type) else type(thing)
        if any(base.__module__.startswith("pydantic.v1") for base in cls.__mro__):
            raise TypeError(f"{cls.__name__} is from pydantic.v1, which is not supported")


def is_field_info(thing: object) -> bool:
    """Whether this is the result of `pydantic.Field`."""
    return is_pydantic(thing) and any(base.__name__ == "FieldInfo" for base in type(thing).__mro__)
