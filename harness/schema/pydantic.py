"""Lets pydantic judge its own types. Only a program that uses them imports this module."""

import json
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import count
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, core_schema

from harness.records.classes import frozen
from harness.schema.constraints import (
    NUMBER_KEYWORDS,
    bounds_in,
    flatten,
    in_words,
    is_constraint,
    pydantic_enforces,
    with_keywords,
    with_rules,
)
from harness.schema.fields import class_hints, has_fields
from harness.schema.shape import (
    ANY_KIND,
    Invalid,
    Schema,
    Shape,
    any_of,
    is_pydantic,
    resolved,
    step,
    subschemas,
)

_SEE_RAW_INPUT = (pydantic.BeforeValidator, pydantic.WrapValidator, pydantic.PlainValidator)
_OURS = "x-harness-schema"
"""Holds one of our schemas as text while pydantic works, since it would try to resolve the references."""
_RULES = "x-harness-rules"
"""Holds bounds in words until pydantic has set the description, which they then join."""


def pydantic_shape(
    hint: Any, notes: Sequence[Any], shape_of: Callable[[Any], Shape], definitions: dict[str, Schema]
) -> Shape:
    """Make the shape of `Annotated[hint, *notes]`, and add its `$defs` to `definitions`.

    `shape_of` makes the shapes of the classes inside it that pydantic does not know.
    """
    try:
        hint = _bridged(hint, shape_of)
        _refuse_ignored(hint, set())
        adapter: Any = pydantic.TypeAdapter(Annotated[hint, *notes] if notes else hint)
        adapter.rebuild()
        if check := next(_instance_checks(adapter.core_schema), None):
            adapter.core_schema = _bridged_instances(adapter.core_schema, shape_of)
            adapter.validator = _fresh_validator(adapter.core_schema, check["cls"].__name__)
        schema = _schema(adapter, definitions)
    except (RuntimeError, pydantic.PydanticUserError) as error:
        raise TypeError(str(error).partition("\n")[0]) from error

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_json(json.dumps(value))
        except pydantic.ValidationError as error:
            problems = ((each["msg"], "".join(map(step, each["loc"]))) for each in error.errors())
            raise Invalid(*problems) from error

    for note in notes:  # pydantic leaves a pattern out of the schema if a validator precedes it.
        schema = with_keywords(schema, bounds_in(note))
    if any(isinstance(note, _SEE_RAW_INPUT) for note in notes):
        return Shape(schema, convert)
    kind = resolved(schema, definitions).get("type")
    return Shape(schema, convert, frozenset({kind}) if kind in ("object", "array") else _kinds(schema))


def _fresh_validator(schema: Any, name: str) -> SchemaValidator:
    """By default, pydantic uses a model's own validator in place of a changed one. The switch is private."""
    try:
        return SchemaValidator(schema, _use_prebuilt=False)
    except TypeError as error:
        raise TypeError(
            f"pydantic {pydantic.VERSION} cannot parse {name} inside a model: upgrade pydantic, "
            f"or make {name} a model or a dataclass"
        ) from error


def _kinds(schema: Schema) -> frozenset[str]:
    """pydantic would read `true` as the number 1. Whether it takes a string for a number is its affair."""
    kinds = {each.get("type") for each in schema.get("anyOf", [schema])}
    if not kinds <= {"integer", "number", "string", "boolean", "null"}:
        return ANY_KIND
    return frozenset({"string", *("number" if kind == "integer" else kind for kind in kinds)})


class _KeepingBounds(GenerateJsonSchema):
    """Keeps the bounds that pydantic enforces but leaves out of a schema."""

    def generate_inner(self, schema: Any) -> Schema:
        generated = super().generate_inner(schema)
        if schema["type"] not in ("date", "time", "datetime", "timedelta", "decimal"):
            return generated
        bounds = {name: schema[name] for name in NUMBER_KEYWORDS if schema.get(name) is not None}
        if schema.get("tz_constraint") in ("aware", "naive"):
            bounds["tz"] = schema["tz_constraint"] == "aware"
        rules = in_words(bounds)
        if "now_op" in schema:
            rules.append(f"must be in the {schema['now_op']}")
        if schema.get("max_digits") is not None:
            rules.append(f"must have at most {schema['max_digits']} digits")
        if schema.get("decimal_places") is not None:
            rules.append(f"must have at most {schema['decimal_places']} decimal places")
        return generated | {_RULES: rules} if rules else generated


def _schema(adapter: Any, definitions: dict[str, Schema]) -> Schema:
    """Return the schema in the form that providers accept. Its `$defs` get a suffix if a name is taken."""
    for number in count(1):
        suffix = str(number) if number > 1 else ""
        schema: Schema = adapter.json_schema(
            ref_template=f"#/$defs/{{model}}{suffix}", schema_generator=_KeepingBounds
        )
        for each in list(subschemas(schema)):
            _make_portable(each)
        named = {name + suffix: each for name, each in schema.pop("$defs", {}).items()}
        if all(definitions.get(name, each) == each for name, each in named.items()):
            break
    definitions.update(named)
    return schema


def _make_portable(schema: Schema) -> None:
    schema.pop("title", None)
    schema.pop("discriminator", None)
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if schema.get("type") == "array" and "items" not in schema:
        schema["items"] = any_of(schema.get("prefixItems", ()))
    # pydantic leaves a bound under its own name if a validator precedes it.
    for name, keyword in NUMBER_KEYWORDS.items():
        if isinstance(schema.get(name), int | float):
            schema[keyword] = schema.pop(name)
    rules = schema.pop(_RULES, []) + in_words(
        {name: schema.pop(name) for name in NUMBER_KEYWORDS if name in schema}
    )
    schema.update(with_rules(schema, rules))
    if _OURS in schema:
        schema.update(json.loads(schema.pop(_OURS)) | schema)


@frozen(eq=False)
class _Bridge:
    """An annotation that makes pydantic use one of our shapes."""

    shape: Shape

    def __get_pydantic_core_schema__(self, *_: object) -> Any:
        metadata = {"pydantic_js_functions": [lambda *_: {_OURS: json.dumps(self.shape.schema)}]}
        return core_schema.no_info_after_validator_function(
            self._parse, core_schema.any_schema(), metadata=metadata
        )

    def _parse(self, value: Any) -> Any:
        try:
            return self.shape.parse(value)
        except Invalid as error:
            raise ValueError(str(error)) from error


def _bridged(hint: Any, shape_of: Callable[[Any], Shape]) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if is_pydantic(origin or hint) or origin is Literal:
        return hint
    if has_fields(origin or hint):
        return Annotated[Any, _Bridge(shape_of(hint))]
    if origin is Annotated:
        return Annotated[_bridged(arguments[0], shape_of), *arguments[1:]]
    inner = tuple(_bridged(each, shape_of) for each in arguments)
    if inner == arguments:
        return hint
    return reduce(operator.or_, inner) if origin is UnionType else origin[inner]


def _instance_checks(schema: Any) -> Iterator[Any]:
    """Find the classes that a model admits with `arbitrary_types_allowed`, and that we can parse."""
    if isinstance(schema, dict):
        if schema.get("type") == "is-instance" and has_fields(schema["cls"]):
            yield schema
        for key, each in schema.items():
            yield from _instance_checks(each) if key != "default" or "schema" not in schema else ()
    elif isinstance(schema, list | tuple):
        for each in schema:
            yield from _instance_checks(each)


def _bridged_instances(schema: Any, shape_of: Callable[[Any], Shape]) -> Any:
    if not any(_instance_checks(schema)):
        return schema
    if not isinstance(schema, dict):
        return type(schema)(_bridged_instances(each, shape_of) for each in schema)
    if schema.get("type") == "is-instance":
        return _Bridge(shape_of(schema["cls"])).__get_pydantic_core_schema__()
    return {key: _bridged_instances(each, shape_of) for key, each in schema.items()}


def _refuse_ignored(hint: Any, seen: set[type]) -> None:
    """Refuse the constraints that pydantic would silently pass over, such as `msgspec.Meta`."""
    cls, arguments = get_origin(hint) or hint, get_args(hint)
    if cls is Annotated:
        for note in flatten(arguments[1:]):
            if is_constraint(note) and not pydantic_enforces(note):
                raise TypeError(f"pydantic would ignore {note!r:.100}: use pydantic.Field")
        arguments = arguments[:1]
    elif isinstance(cls, type) and cls not in seen:
        seen.add(cls)
        if fields := getattr(cls, "__pydantic_fields__", None):
            arguments = tuple(Annotated[each.annotation, None, *each.metadata] for each in fields.values())
        elif has_fields(cls) and (hasattr(cls, "__dataclass_fields__") or issubclass(cls, dict | tuple)):
            arguments = (*arguments, *class_hints(cls).values())
    for each in arguments:
        _refuse_ignored(each, seen)
