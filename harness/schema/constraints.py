"""The notes in `Annotated`: descriptions, and the bounds of annotated-types, msgspec and `pydantic.Field`."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import msgspec
from attrs import evolve

from harness.records.classes import frozen
from harness.schema.shape import (
    Schema,
    Shape,
    check_pydantic,
    described,
    is_field_info,
    is_pydantic,
    resolved,
)
from harness.schema.values import as_json

_NUMBERS = ("integer", "number")
NUMBER_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_KEYWORDS: dict[str, dict[str, str]] = {
    **{name: dict.fromkeys(_NUMBERS, keyword) for name, keyword in NUMBER_KEYWORDS.items()},
    "min_length": {"string": "minLength", "array": "minItems", "object": "minProperties"},
    "max_length": {"string": "maxLength", "array": "maxItems", "object": "maxProperties"},
    "pattern": {"string": "pattern"},
    "options": dict.fromkeys(("string", *_NUMBERS), "enum"),
}
"""For each bound, its keyword in the schema of each type that it suits."""
_RULES: dict[str, tuple[str, Callable[[Any, Any], object]]] = {
    "gt": ("must be > {}", operator.gt),
    "ge": ("must be >= {}", operator.ge),
    "lt": ("must be < {}", operator.lt),
    "le": ("must be <= {}", operator.le),
    "multiple_of": ("must be a multiple of {}", lambda value, unit: not _exact(value) % _exact(unit)),
    "min_length": ("must have a length of at least {}", lambda value, least: len(value) >= least),
    "max_length": ("must have a length of at most {}", lambda value, most: len(value) <= most),
    "pattern": ("must match {}", lambda value, pattern: re.search(pattern, value)),
}
_COMPARISONS = {">": "gt", ">=": "ge", "<": "lt", "<=": "le"}


@frozen
class _Extra:
    """Keywords that only inform the model."""

    keywords: Schema


def flatten(notes: Iterable[Any]) -> Iterator[Any]:
    """Take apart the notes that group others."""
    for note in notes:
        if is_field_info(note):
            check_pydantic(note)
            yield from flatten(note.metadata)
            extra = note.json_schema_extra if isinstance(note.json_schema_extra, dict) else {}
            yield _Extra(_given(description=note.description, examples=note.examples) | extra)
            if not isinstance(note.discriminator, str | None):
                yield note.discriminator
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False):
            yield from flatten(note)
        else:
            yield note


def pydantic_enforces(note: object) -> bool:
    known = _is_annotated_type(note) and is_constraint(note) and not (hasattr(note, "tz") or callable(note))
    return known or is_pydantic(note)


def is_constraint(note: object) -> bool:
    return bool(_bounds(note))


def apply(notes: Iterable[Any], shape: Shape, definitions: Mapping[str, Schema]) -> Shape:
    """Add the notes to a shape's schema and parser. Raises `TypeError` for one that cannot be enforced."""
    rules: list[str] = []
    for note in notes:
        if keywords := _information(note):
            shape = evolve(shape, schema=shape.schema | keywords)
        for name, bound in _bounds(note).items():
            rule, holds = _rule(name, bound)
            schema = with_keywords(shape.schema, {name: bound})
            if schema == shape.schema:
                _check_suits(name, bound, resolved(schema, definitions))
                rules.append(rule)
            shape = evolve(shape, schema=schema, convert=_checking(shape.convert, rule, holds, bound))
        if _is_annotated_type(note) and not (_bounds(note) or keywords or hasattr(note, "unit")):
            raise TypeError(f"the constraint {note!r:.100} cannot be enforced")
        if _is_annotated_type(note) and hasattr(note, "unit"):
            rules.append(f"is in {note.unit}")
    return evolve(shape, schema=with_rules(shape.schema, rules))


def in_words(bounds: Mapping[str, Any]) -> list[str]:
    return [_rule(name, bound)[0] for name, bound in bounds.items()]


def with_rules(schema: Schema, rules: Iterable[str]) -> Schema:
    """State bounds that JSON Schema has no keyword for, such as one on a date, in the description."""
    sentences = [schema.get("description"), *(f"It {rule}." for rule in rules)]
    return described(schema, " ".join(filter(None, sentences)))


def with_keywords(schema: Schema, bounds: Mapping[str, Any]) -> Schema:
    """Add each bound that has a keyword for the schema's type, or for a member of its union."""
    if bounds and "anyOf" in schema:
        return schema | {"anyOf": [with_keywords(each, bounds) for each in schema["anyOf"]]}
    for name, bound in bounds.items():
        if keyword := _KEYWORDS.get(name, {}).get(schema.get("type", "")):
            value = float(bound) if isinstance(bound, Decimal) else getattr(bound, "pattern", bound)
            if keyword in schema and name in ("gt", "ge", "min_length", "lt", "le", "max_length"):
                value = (max if name in ("gt", "ge", "min_length") else min)(value, schema[keyword])
            schema = schema | {keyword: value}
    return schema


def bounds_in(note: object) -> dict[str, Any]:
    """Return the bounds that an annotation or a validator holds as attributes."""
    return _given(**{name: getattr(note, name, None) for name in _RULES})


def attrs_keywords(validator: Any) -> dict[str, Any]:
    """Return the bounds of the validators that come with attrs. The class itself enforces them."""
    if not type(validator).__module__.startswith("attr."):
        return {}
    match type(validator).__name__:
        case "_AndValidator":
            each = map(attrs_keywords, getattr(validator, "_validators", ()))
            return {name: bound for bounds in each for name, bound in bounds.items()}
        case "_OptionalValidator":
            return attrs_keywords(validator.validator)
        case "_NumberValidator":
            return {_COMPARISONS[validator.compare_op]: validator.bound}
        case "_InValidator" if isinstance(validator.options, list | tuple):
            return {"options": as_json(validator.options)}
    return bounds_in(validator)


def _is_annotated_type(note: object) -> bool:
    return any(base.__module__ == "annotated_types" for base in type(note).__mro__)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _bounds(note: Any) -> dict[str, Any]:
    if not (isinstance(note, msgspec.Meta) or _is_annotated_type(note)):
        return {}
    if callable(note):  # `Not(f)` also has a `func`, and means its opposite.
        return {"func": note}
    bounds = bounds_in(note) | _given(func=getattr(note, "func", None), tz=getattr(note, "tz", None))
    return {"tz": False} if type(note).__name__ == "Timezone" and not bounds else bounds


def _information(note: Any) -> Schema:
    match note:
        case str():
            return {"description": note}
        case _Extra():
            return dict(as_json(note.keywords))
        case msgspec.Meta():
            return _given(description=note.description, examples=note.examples) | (
                note.extra_json_schema or {}
            )
    return _given(description=getattr(note, "documentation", None))


def _rule(name: str, bound: Any) -> tuple[str, Callable[[Any, Any], object]]:
    if name == "func":
        check_name = getattr(bound, "__name__", "")
        return (
            f"must satisfy {check_name if check_name.isidentifier() else 'a check'}",
            lambda value, check: check(value),
        )
    if name != "tz":
        return _RULES[name][0].format(bound), _RULES[name][1]
    if bound is False:
        return "must have no time zone", lambda value, _: value.tzinfo is None
    if bound is True or bound is ...:
        return "must have a time zone", lambda value, _: value.tzinfo is not None
    return f"must be in the time zone {bound}", lambda value, zone: str(value.tzinfo) == str(zone)


def _check_suits(name: str, bound: object, schema: Schema) -> None:
    """Refuse a bound that no value could meet, such as `gt` on a list."""
    for each in schema.get("anyOf", [schema]):
        kind = each.get("type")
        if name == "func" or kind is None or kind in _KEYWORDS.get(name, ()) or "format" in each:
            return
    raise TypeError(f"the constraint {name}={bound!r:.80} does not suit its type")


def _checking(
    convert: Callable[[Any], Any], rule: str, holds: Callable[[Any, Any], object], bound: object
) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        parsed = convert(value)
        if parsed is not None and not holds(parsed, bound):
            raise ValueError(f"{rule}, got {value!r:.80}")
        return parsed

    return checked


def _exact(number: Any) -> Any:
    """As floats, 0.3 is no multiple of 0.1."""
    return Decimal(str(number)) if isinstance(number, float) else number
