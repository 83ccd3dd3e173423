"""Converts a Python type to a JSON Schema for the model, and the model's JSON back to that type."""

import datetime
from collections import abc, deque
from collections.abc import Callable
from dataclasses import is_dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints
from uuid import UUID

import attrs
import cattrs
import msgspec
from cattrs.gen import make_dict_structure_fn, override
from cattrs.strategies import configure_union_passthrough

from harness.errors import ConfigError
from harness.records.codec import strict_converter

_ARRAYS: set[object] = {list, tuple, set, frozenset, deque, abc.Sequence, abc.MutableSequence, abc.Set}
_STRING_ENCODED = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, UUID, Decimal, bytes)
_MAX_PROBLEMS = 10


class TypeSchema:
    """A type's JSON Schema, as `schema`, and a strict parser for values of that type.

    Args:
        cls: The type.
        owner: What the type belongs to, such as "the tool search", for error messages.

    Raises:
        ConfigError: If JSON cannot express the type.
    """

    def __init__(self, cls: Any, owner: str) -> None:
        self._cls = cls
        try:
            self.schema = _schema(cls)
            self._structure = _converter().get_structure_hook(cls)
        except (TypeError, NameError, cattrs.errors.StructureHandlerNotFoundError) as error:
            cause = str(error).partition(" - ")[0]
            raise ConfigError(f"{owner} has a type that JSON cannot express: {cause}") from error

    def parse(self, value: object) -> Any:
        """Convert a JSON value to the type. Raises `ValueError`, which names each problem and its path."""
        try:
            return self._structure(value, self._cls)
        except Exception as error:
            problems = cattrs.transform_error(error, format_exception=_problem)
            raise ValueError("; ".join(problems[:_MAX_PROBLEMS])) from error


def _schema(cls: Any) -> dict[str, Any]:
    """Build the schema with the object at its root, as providers require. Titles only waste tokens."""
    (root,), named = msgspec.json.schema_components([cls], schema_hook=_path, ref_template="#/$defs/{name}")
    for definition in named.values():
        definition.pop("title", None)
        if definition.get("required") == []:
            del definition["required"]
    if reference := root.get("$ref"):
        name = reference.removeprefix("#/$defs/")
        recursive = msgspec.json.encode(reference) in msgspec.json.encode(named)
        root = dict(named[name]) if recursive else named.pop(name)
    return root | ({"$defs": named} if named else {})


def _path(cls: type) -> dict[str, Any]:
    if cls is not Path:
        raise NotImplementedError
    return {"type": "string"}


def _converter() -> cattrs.Converter:
    converter = strict_converter(forbid_extra_keys=True)
    configure_union_passthrough(str | bool | int | float | None, converter)
    # Formats and bounds are checked by the library that put them in the schema.
    converter.register_structure_hook_func(_is_bounded, msgspec.convert)
    for cls in _STRING_ENCODED:
        converter.register_structure_hook(cls, msgspec.convert)
    guarded: set[Any] = set()

    def only_arrays(cls: Any) -> Callable[[Any, Any], Any]:
        """Require a list. By default, cattrs would read "abc" as a list of letters."""
        guarded.add(cls)
        structure = converter.get_structure_hook(cls, cache_result=False)
        guarded.remove(cls)

        def hook(value: Any, _: Any) -> Any:
            if not isinstance(value, list):
                raise TypeError(f"expected an array, got {value!r:.80}")
            return structure(value, cls)

        return hook

    converter.register_structure_hook_factory(
        lambda cls: (get_origin(cls) or cls) in _ARRAYS and cls not in guarded, only_arrays
    )

    def resolving(cls: type) -> Callable[[Any, Any], Any]:
        """Resolve forward references, such as `list["Tree"]`, which cattrs leaves unresolved."""
        late = {
            name: override(struct_hook=partial(_structure_as, converter, hint))
            for name, hint in get_type_hints(cls, include_extras=True).items()
        }
        return make_dict_structure_fn(cls, converter, **late)  # type: ignore[arg-type]

    converter.register_structure_hook_factory(_has_forward_references, resolving)
    return converter


def _structure_as(converter: cattrs.Converter, hint: Any, value: Any, _: Any) -> Any:
    return converter.structure(value, hint)


def _has_forward_references(cls: Any) -> bool:
    return (
        isinstance(cls, type)
        and (attrs.has(cls) or is_dataclass(cls))
        and not cls.__annotations__.items() <= get_type_hints(cls, include_extras=True).items()
    )


def _is_bounded(cls: Any) -> bool:
    return get_origin(cls) is Annotated and any(isinstance(note, msgspec.Meta) for note in get_args(cls))


def _problem(error: BaseException, cls: type | None) -> str:
    if isinstance(error, KeyError | AttributeError | cattrs.errors.ForbiddenExtraKeysError):
        return cattrs.v.format_exception(error, cls)
    # attrs validators put the attribute and the value after their message.
    return f"{error.args[0] if error.args else error!s:.300}"
