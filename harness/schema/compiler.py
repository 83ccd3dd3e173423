"""The walk over a type, which builds its shape."""

import datetime
import enum
import re
from collections import OrderedDict, abc, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import InitVar
from decimal import Decimal
from itertools import count
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NewType, TypeVar, Union, get_args, get_origin
from uuid import UUID

import msgspec
from attrs import evolve
from typing_extensions import LiteralString, NotRequired, ReadOnly, Required  # noqa: UP035

from harness.schema import constraints
from harness.schema.fields import Field, class_description, class_fields, has_fields, substitute
from harness.schema.objects import object_shape
from harness.schema.shape import (
    ANY_KIND,
    Schema,
    Shape,
    any_of,
    check_pydantic,
    described,
    is_pydantic,
    kind_of,
    parse_each,
)
from harness.schema.unions import union_shape

_STRING, _NUMBER, _ARRAY, _OBJECT = (frozenset({kind}) for kind in ("string", "number", "array", "object"))
_FORMATS: dict[object, Schema] = {
    str: {},
    bytes: {"contentEncoding": "base64"},
    datetime.datetime: {"format": "date-time"},
    datetime.date: {"format": "date"},
    datetime.time: {"format": "time"},
    datetime.timedelta: {"format": "duration"},
    UUID: {"format": "uuid"},
}
_ARRAYS: dict[object, Callable[[Any], Any]] = {
    **{cls: cls for cls in (list, tuple, set, frozenset, deque)},
    **dict.fromkeys((abc.MutableSequence, abc.Collection, abc.Iterable), list),
    abc.Sequence: tuple,
    abc.Set: frozenset,
    abc.MutableSet: set,
}
_MAPPINGS = {dict: dict, abc.Mapping: dict, abc.MutableMapping: dict, OrderedDict: OrderedDict}


class Compiler:
    """Builds shapes, and collects the `$defs` that their schemas refer to.

    Its methods raise `TypeError` for a type that JSON cannot express.
    """

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._named: dict[Any, Shape] = {}

    def shape(self, hint: Any) -> Shape:
        if isinstance(hint, list):
            raise TypeError("a list is not a type: write a choice of types as A | B")
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:])
        if origin in (Required, NotRequired, ReadOnly, Final):
            return self.shape(arguments[0] if arguments else Any)
        if origin in (Union, UnionType):
            members = [self.shape(each) for each in arguments if each is not msgspec.UnsetType]
            return union_shape(members, self.definitions)
        if origin is Literal:
            return _choice(arguments)
        if isinstance(hint, NewType):
            return self.shape(hint.__supertype__)
        if isinstance(hint, InitVar):
            return self.shape(hint.type)
        if isinstance(hint, TypeVar):
            return self.shape(hint.__bound__ or Any)
        if type(origin).__name__ == "TypeAliasType":
            return self._alias(hint, origin)
        if is_pydantic(origin):
            return self._by_pydantic(hint, ())
        if has_fields(origin):
            return self._define(hint, _OBJECT, lambda: self._instance(hint, origin))
        if origin is tuple and arguments and arguments[-1] is not ...:
            return self._tuple(arguments)
        if origin in _ARRAYS:
            return self._array(_ARRAYS[origin], arguments[0] if arguments else Any)
        if origin in _MAPPINGS:
            return self._mapping(_MAPPINGS[origin], *(arguments or (str, Any)))
        return _scalar(hint)

    def fields(self, fields: Sequence[Field], build: Callable[..., Any]) -> Shape:
        return object_shape(fields, self.shape, build)

    def _annotated(self, hint: Any, notes: Sequence[Any]) -> Shape:
        notes = list(constraints.flatten(notes))
        if any(map(is_pydantic, notes)):
            # Validators and bounds apply in the order written, so pydantic gets all that it understands.
            shape = self._by_pydantic(hint, [each for each in notes if constraints.pydantic_enforces(each)])
            notes = [each for each in notes if not constraints.pydantic_enforces(each)]
        else:
            shape = self.shape(hint)
        return constraints.apply(notes, shape, self.definitions)

    def _by_pydantic(self, hint: Any, notes: Sequence[Any]) -> Shape:
        check_pydantic(hint, *notes)
        from harness.schema.pydantic import pydantic_shape

        return pydantic_shape(hint, notes, self.shape, self.definitions)

    def _define(self, hint: Any, kinds: frozenset[str], build: Callable[[], Shape]) -> Shape:
        """Name a shape before it is built, so that it can refer to itself."""
        if hint not in self._named:
            stem = re.sub(r"\W", "_", (get_origin(hint) or hint).__name__)
            names = (f"{stem}{number if number > 1 else ''}" for number in count(1))
            name = next(each for each in names if each not in self.definitions)
            self.definitions[name] = {}
            self._named[hint] = Shape({"$ref": f"#/$defs/{name}"}, lambda value: built.parse(value), kinds)
            built = build()
            self.definitions[name] = built.schema
            self._named[hint] = evolve(self._named[hint], kinds=built.kinds)
        return self._named[hint]

    def _alias(self, hint: Any, alias: Any) -> Shape:
        value = substitute(alias.__value__, dict(zip(alias.__type_params__, get_args(hint), strict=False)))
        return self._define(hint, ANY_KIND, lambda: self.shape(value))

    def _instance(self, hint: Any, cls: type) -> Shape:
        fields = class_fields(hint)
        shape = self.fields(fields, cls)
        shape = evolve(shape, schema=described(shape.schema, class_description(cls)))
        if not issubclass(cls, tuple):
            return shape

        def convert(value: Any) -> Any:
            if isinstance(value, list) and len(value) <= len(fields):
                value = {field.name: each for field, each in zip(fields, value, strict=False)}
            return shape.parse(value)

        return Shape(shape.schema, convert, _OBJECT | _ARRAY)

    def _array(self, build: Callable[[Any], Any], hint: Any) -> Shape:
        item = self.shape(hint)
        return Shape(
            {"type": "array", "items": item.schema},
            lambda value: build(parse_each((index, item, each) for index, each in enumerate(value))),
            _ARRAY,
        )

    def _tuple(self, hints: Sequence[Any]) -> Shape:
        items = [self.shape(each) for each in hints]
        schemas, size = [each.schema for each in items], len(items)

        def convert(value: list[Any]) -> tuple[Any, ...]:
            if len(value) != size:
                raise ValueError(f"expected {size} items, got {len(value)}")
            return tuple(parse_each(zip(count(), items, value)))

        schema = {"type": "array", "prefixItems": schemas, "items": any_of(schemas)}
        return Shape(schema | {"minItems": size, "maxItems": size}, convert, _ARRAY)

    def _mapping(self, build: Callable[[Any], Any], key_hint: Any, value_hint: Any) -> Shape:
        key, member = self.shape(key_hint), self.shape(value_hint)
        schema: Schema = {"type": "object"}
        if member.schema:
            schema["additionalProperties"] = member.schema
        if key.kinds == _STRING and key.schema != {"type": "string"}:
            schema["propertyNames"] = key.schema

        def convert(value: dict[str, Any]) -> Any:
            keys = parse_each((name, key, name) for name in value)
            members = parse_each((name, member, each) for name, each in value.items())
            if len(built := build(zip(keys, members, strict=True))) < len(value):
                raise ValueError("two keys mean the same")
            return built

        return Shape(schema, convert, _OBJECT)


def _scalar(hint: Any) -> Shape:
    if hint in (Any, object):
        return Shape({}, lambda value: value)
    if hint in (None, NoneType):
        return Shape({"type": "null"}, lambda value: value, frozenset({"null"}))
    if hint is bool:
        return Shape({"type": "boolean"}, bool, frozenset({"boolean"}))
    if hint is int:
        return Shape({"type": "integer"}, _whole, _NUMBER)
    if hint is float:
        return Shape({"type": "number"}, float, _NUMBER)
    if hint is Decimal:
        return Shape({"type": "string", "format": "decimal"}, _decimal, _STRING | _NUMBER)
    if hint is LiteralString:
        return _scalar(str)
    if hint in _FORMATS:
        return Shape({"type": "string"} | _FORMATS[hint], lambda value: msgspec.convert(value, hint), _STRING)
    if hint in (Path, PurePath):
        return Shape({"type": "string"}, hint, _STRING)
    if isinstance(hint, type) and issubclass(hint, enum.Flag):
        flags = ", ".join(f"{each.value} ({each.name})" for each in hint)
        text = f"{class_description(hint)} A sum of any of: {flags}.".strip()
        return Shape({"type": "integer", "description": text}, lambda value: hint(_whole(value)), _NUMBER)
    if isinstance(hint, enum.EnumType):
        shape = _choice(list(hint), hint)
        return evolve(shape, schema=described(shape.schema, class_description(hint)))
    raise TypeError(f"{hint!r:.200} is not supported")


def _whole(number: float) -> int:
    if number != int(number):
        raise ValueError(f"expected a whole number, got {number}")
    return int(number)


def _decimal(value: object) -> Decimal:
    if not (number := msgspec.convert(value, Decimal)).is_finite():
        raise ValueError(f"expected a finite number, got {value!r:.80}")
    return number


def _choice(options: Sequence[Any], lookup: Callable[[Any], Any] | None = None) -> Shape:
    """`lookup` gets a value that is not listed, since an enum may accept more through `_missing_`."""
    values = [each.value if isinstance(each, enum.Enum) else each for each in options]
    if not values or not all(isinstance(each, str | int | float | None) for each in values):
        raise TypeError(f"the choices {values!r:.200} are not text, numbers, booleans or None")
    by_value = {(kind_of(value), value): option for value, option in zip(values, options, strict=True)}
    kinds = frozenset(map(kind_of, values))

    def convert(value: object) -> Any:
        if (key := (kind_of(value), value)) in by_value:
            return by_value[key]
        if lookup and value not in values:  # `True` is in `[1]`, and must not be read as 1.
            with suppress(ValueError):
                return lookup(value)
        raise ValueError(f"expected one of {values!r:.200}, got {value!r:.80}")

    kind = "integer" if all(type(each) is int for each in values) else min(kinds)
    return Shape(({"type": kind} if len(kinds) == 1 else {}) | {"enum": values}, convert, kinds)
