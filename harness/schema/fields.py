"""Reads the fields of dataclasses, attrs classes, msgspec structs, TypedDicts and named tuples."""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin

import attrs
import docstring_parser
import msgspec
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

from harness.schema.constraints import attrs_keywords

REQUIRED: Any = inspect.Parameter.empty
IMPLICIT: Any = object()
"""The default of a field that may be left out, and whose value is then up to its class."""


@attrs.frozen
class Field:
    """A field of a class, or a parameter of a function."""

    name: str
    """Its name in JSON, unless `pydantic.Field` gives an alias."""
    hint: Any
    default: Any = REQUIRED
    description: str | None = None
    keyword: str | None = attrs.field(default=attrs.Factory(lambda self: self.name, takes_self=True))
    """The constructor's argument; `None` for a tag, which is only checked."""
    keywords: Mapping[str, Any] = attrs.Factory(dict)
    """Schema keywords for the constraints that the class enforces itself."""


def has_fields(cls: Any) -> bool:
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls)
        or attrs.has(cls)
        or is_typeddict(cls)
        or issubclass(cls, msgspec.Struct)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def class_fields(hint: Any) -> list[Field]:
    """Return the fields of a class, or of a generic class with its type arguments."""
    cls = get_origin(hint) or hint
    variables = _type_arguments(hint)
    hints = {name: substitute(each, variables) for name, each in class_hints(cls).items()}
    texts = _field_descriptions(cls)
    return [
        attrs.evolve(each, description=each.description or texts.get(each.name) or texts.get(each.keyword))
        for each in _fields(cls, hints)
    ]


def class_hints(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError:  # A class that is local to a function can still refer to itself.
        return get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)


def _fields(cls: Any, hints: Mapping[str, Any]) -> Iterator[Field]:
    if dataclasses.is_dataclass(cls):
        for name, field in cls.__dataclass_fields__.items():
            if field.init and (get_origin(hints[name]) or hints[name]) is not ClassVar:
                default = REQUIRED if field.default is dataclasses.MISSING else field.default
                default = default if field.default_factory is dataclasses.MISSING else IMPLICIT
                yield Field(name, hints[name], default, field.metadata.get("description"))
    elif attrs.has(cls):
        for each in attrs.fields(cls):
            if each.init:
                default = REQUIRED if each.default is attrs.NOTHING else each.default
                default = IMPLICIT if hasattr(default, "takes_self") else default
                hint, text = hints.get(each.name, each.type or Any), each.metadata.get("description")
                yield Field(each.name, hint, default, text, each.alias, attrs_keywords(each.validator))
    elif issubclass(cls, msgspec.Struct):
        config = cls.__struct_config__
        if config.tag_field:
            yield Field(config.tag_field, Literal[config.tag], keyword=None)
        for info in msgspec.structs.fields(cls):
            implicit = info.default is msgspec.NODEFAULT or info.default is msgspec.UNSET
            default = REQUIRED if info.required else IMPLICIT if implicit else info.default
            yield Field(info.encode_name, hints[info.name], default, keyword=info.name)
    elif is_typeddict(cls):
        for name, hint in hints.items():
            # `__required_keys__` misses the markers under `from __future__ import annotations`.
            marker = get_origin(get_args(hint)[0] if get_origin(hint) is Annotated else hint)
            required = marker is Required or (marker is not NotRequired and name in cls.__required_keys__)
            yield Field(name, hint, REQUIRED if required else IMPLICIT)
    else:
        for name, parameter in inspect.signature(cls).parameters.items():
            yield Field(name, hints.get(name, Any), parameter.default)


def _type_arguments(hint: Any) -> dict[Any, Any]:
    cls = get_origin(hint) or hint
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
    inherited: dict[Any, Any] = {}
    for base in getattr(cls, "__orig_bases__", ()):
        if has_fields(get_origin(base)):
            inherited |= _type_arguments(substitute(base, own))
    return inherited | own


def substitute(hint: Any, variables: Mapping[Any, Any]) -> Any:
    """Replace the type variables in a hint."""
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(each, each) for each in parameters)]
    return hint


def class_description(cls: type) -> str:
    """Return the docstring that the class's author wrote, if any."""
    text = inspect.cleandoc(vars(cls).get("__doc__") or "")
    generated = text.startswith(f"{cls.__name__}(") and text.endswith(")")
    return "" if generated else text


@lru_cache(256)  # Finding a class's source parses its whole module.
def _field_descriptions(cls: type) -> Mapping[str | None, str | None]:
    """Read the `Attributes` or `Args` of the class's docstring, and the strings that follow its fields."""
    texts: dict[str | None, str | None] = {}
    for base in filter(has_fields, reversed(cls.__mro__)):
        texts |= {each.arg_name: each.description for each in docstring_parser.parse(base.__doc__).params}
        with suppress(OSError, TypeError, SyntaxError):  # A class from a REPL has no source.
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                        texts[name] = inspect.cleandoc(text)
    return texts
