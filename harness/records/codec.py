"""Records to JSON values and back. Tags go under "type"; fields at their default are left out."""

from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any, TypeVar, get_args

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from harness.records.content import ChatPart, Document, Image, Part, ReplyPart
from harness.records.inputs import Input, Payload
from harness.records.log import Record, Turn
from harness.records.operations import Operation
from harness.records.text import JsonObject

T = TypeVar("T")

_DERIVED = override(omit=False, omit_if_default=False)
_RENAMED: dict[type, dict[str, Any]] = {
    Image: {"data": override(omit=True)},
    Document: {"data": override(omit=True)},
    Operation: {"type": override(rename="kind")},
}
_ALSO_WRITTEN: dict[type, dict[str, Any]] = {Input: {"kind": _DERIVED}, Turn: {"purpose": _DERIVED}}


def strict_converter(**options: Any) -> cattrs.Converter:
    """A converter that checks scalars. By default cattrs coerces them, and `null` becomes "None"."""
    converter = cattrs.Converter(**options)
    for cls in (str, bool, int, float):
        converter.register_structure_hook(cls, _scalar)
    return converter


def _scalar(value: Any, cls: type) -> Any:
    if type(value) is cls:
        return value
    if issubclass(cls, Enum):  # One that derives from str or int comes here too.
        return cls(value)
    if (cls is float and type(value) is int) or (cls is int and type(value) is float and value.is_integer()):
        return cls(value)
    raise TypeError(f"expected {cls.__name__}, got {value!r:.80}")


def _json_object(value: object, _: object) -> JsonObject:
    if not isinstance(value, dict):
        raise TypeError(f"expected an object, got {value!r:.80}")
    return value


_converter = strict_converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})


@cache
def _writer(cls: type) -> Callable[[Any], dict[str, Any]]:
    overrides = _RENAMED.get(cls, {}) | _ALSO_WRITTEN.get(cls, {})
    write: Callable[[Any], dict[str, Any]]
    write = make_dict_unstructure_fn(cls, _converter, _cattrs_omit_if_default=True, **overrides)
    tag = getattr(cls, "tag", None)
    return write if tag is None else lambda value: {"type": tag, **write(value)}


@cache
def _reader(cls: type) -> Callable[[Any, Any], Any]:
    return make_dict_structure_fn(cls, _converter, **_RENAMED.get(cls, {}))


def _union_reader(union: Any) -> Callable[[Any, Any], Any]:
    classes = {cls.tag: cls for cls in get_args(union)}

    def read(value: Any, _: object) -> Any:
        if (cls := classes.get(value["type"])) is None:
            raise ValueError(f"unknown type {value['type']!r:.80}")
        return _reader(cls)(value, cls)

    return read


def _is_tagged_union(cls: Any) -> bool:
    return cls in (Record, Payload, Part, ReplyPart, ChatPart)


def encode(value: attrs.AttrsInstance) -> dict[str, Any]:
    """Return a record as a JSON object."""
    return _writer(type(value))(value)


def decode(value: object, cls: type[T]) -> T:
    """Build a `cls` from a JSON value.

    Raises:
        ValueError: The value has another shape.
    """
    try:
        return _converter.structure(value, cls)
    except KeyError as error:
        raise ValueError(f"missing field {error}") from error
    except (TypeError, AttributeError, OverflowError, cattrs.errors.CattrsError) as error:
        raise ValueError(str(error)) from error


# Hooks are built on first use: building all of them would delay the first request.
_converter.register_structure_hook_factory(attrs.has, _reader)
_converter.register_unstructure_hook_factory(attrs.has, _writer)
_converter.register_structure_hook_factory(_is_tagged_union, _union_reader)
_converter.register_unstructure_hook_func(_is_tagged_union, encode)
_converter.register_structure_hook_func(lambda cls: cls == JsonObject, _json_object)
_converter.register_unstructure_hook_func(lambda cls: cls == JsonObject, dict)
