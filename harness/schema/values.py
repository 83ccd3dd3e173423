"""Python values as JSON: a tool's result for the model, and a call's arguments for a predicate."""

import dataclasses
import ipaddress
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set, ValuesView
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from os import PathLike, fspath
from typing import Any

import attrs
import msgspec

from harness.schema.shape import check_pydantic, is_pydantic

_ARRAYS = (list, tuple, Set, deque, ValuesView, range)
_WRITTEN_AS_TEXT = (
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
    Fraction,
    complex,
)


def as_json(value: object) -> Any:
    """Return a value as JSON's own types. pydantic serialises its types, so excluded fields stay out.

    Raises:
        ValueError: If some part has no JSON form. The message names its type, and never its content.
    """
    try:
        return _json(value)
    except RecursionError:
        raise ValueError("it contains itself, or nests too deep") from None


def _json(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or type(value) in (str, int, bool):
        return value
    if is_pydantic(value) and not isinstance(value, type):
        return _dump(value)
    if isinstance(value, msgspec.Struct) and (config := value.__struct_config__).tag_field:
        return {config.tag_field: config.tag} | _members(_fields(value) or (), _json)
    if (fields := _fields(value)) is not None:
        return _members(fields, _json)
    if isinstance(value, _ARRAYS):
        return [_json(each) for each in value]
    return _leaf(value)


def _dump(value: object) -> Any:
    import pydantic

    try:
        check_pydantic(value)
    except TypeError as error:
        raise ValueError(str(error)) from error
    try:
        adapter: Any = pydantic.TypeAdapter(type(value))
        return _json(adapter.dump_python(value, mode="json", fallback=_json))
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"{type(value).__name__} has no JSON form") from error


def _leaf(value: Any) -> Any:
    if isinstance(value, Enum):
        return _json(value.value)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, (str, *_WRITTEN_AS_TEXT)):
        return str(value)
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        return _json(value.tolist())
    try:
        return int(value) if isinstance(value, int) else msgspec.to_builtins(value)
    except TypeError:
        raise ValueError(f"{type(value).__name__} has no JSON form") from None


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    cls = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, msgspec.Struct):
        return zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    if dataclasses.is_dataclass(cls):
        names = [each.name for each in dataclasses.fields(cls) if not _excluded(each.default, each.type)]
    elif attrs.has(cls):
        names = [each.name for each in attrs.fields(cls) if not each.name.startswith("_")]
    else:
        return None
    return [(name, getattr(value, name, msgspec.UNSET)) for name in names]


def _excluded(default: object, hint: object) -> bool:
    notes = (default, *getattr(hint, "__metadata__", ()))
    return any(is_pydantic(note) and getattr(note, "exclude", None) is True for note in notes)


def _members(fields: Iterable[tuple[Any, Any]], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {_key(key): convert(each) for key, each in fields if each is not msgspec.UNSET}


def _key(key: object) -> str:
    plain = _json(key)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def as_arguments(value: Any) -> Any:
    """Return parsed arguments as plain data, for a predicate to judge.

    Unlike `as_json`, this leaves nothing out and runs no serialiser. A `Decimal`, and a value with no JSON
    form, stay as they are. A pydantic field is there under both its name and its alias.

    Raises:
        ValueError: If a number is NaN, which would fail every comparison that a predicate makes.
    """
    cls = type(value)
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            raise ValueError("NaN is not a number")
        return value
    if getattr(cls, "__pydantic_root_model__", False):
        return as_arguments(value.root)
    if (infos := getattr(cls, "__pydantic_fields__", None)) is not None:
        aliases = {info.validation_alias: name for name, info in infos.items() if _is_named(info)}
        names = aliases | {name: name for name in infos}
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return as_arguments(extra | {key: getattr(value, name) for key, name in names.items()})
    if dataclasses.is_dataclass(cls) or attrs.has(cls):
        declared: Any = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else attrs.fields(cls)
        return as_arguments({each.name: getattr(value, each.name, msgspec.UNSET) for each in declared})
    if isinstance(value, msgspec.Struct) and (config := value.__struct_config__).tag_field:
        return {config.tag_field: config.tag} | _members(_fields(value) or (), as_arguments)
    if (fields := _fields(value)) is not None:
        return _members(fields, as_arguments)
    if isinstance(value, _ARRAYS):
        return [as_arguments(each) for each in value]
    if is_pydantic(value) and hasattr(value, "get_secret_value"):
        return as_arguments(value.get_secret_value())
    try:
        return as_json(value)
    except ValueError:
        return value


def _is_named(info: Any) -> bool:
    return isinstance(info.validation_alias, str)
