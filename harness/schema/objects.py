"""The shape of an object with named fields: an instance of a class, or the arguments of a call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

from harness.records.classes import frozen
from harness.schema.constraints import with_keywords
from harness.schema.fields import IMPLICIT, REQUIRED, Field
from harness.schema.shape import Invalid, Schema, Shape, described, is_field_info, parse_each, step
from harness.schema.values import as_json


@frozen
class _Member:
    field: Field
    shape: Shape
    names: tuple[str, ...]
    """The names that it may have in JSON. The schema shows the first."""
    default: Any
    info: Any
    """The `pydantic.Field` that makes its default, if any."""

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    def schema(self) -> Schema:
        schema = with_keywords(self.shape.schema, self.field.keywords)
        if self.default is not REQUIRED and self.default is not IMPLICIT:
            with suppress(ValueError):
                schema = schema | {"default": as_json(self.default)}
        return schema if "description" in schema else described(schema, self.field.description)

    def absent(self, others: dict[str, Any]) -> Any:
        if self.info is None:
            return self.default
        value = self.info.get_default(call_default_factory=True, validated_data=others)
        return self.shape.parse(as_json(value)) if self.info.validate_default else value


def object_shape(
    fields: Sequence[Field], shape_of: Callable[[Any], Shape], build: Callable[..., Any]
) -> Shape:
    """Make a shape that refuses unknown names, and calls `build` with the fields as keyword arguments."""
    members = [_member(field, shape_of) for field in fields]
    by_name = {name: member for member in members for name in member.names}
    if len(by_name) < sum(len(member.names) for member in members):
        raise TypeError(
            f"two of the fields {', '.join(field.name for field in fields)} have one name in JSON"
        )
    keywords = [field.keyword for field in fields if field.keyword]
    schema: Schema = {"type": "object", "properties": {each.names[0]: each.schema() for each in members}}
    if required := [member.names[0] for member in members if member.required]:
        schema["required"] = required

    def convert(value: dict[str, Any]) -> Any:
        problems = [("unknown field", step(name)) for name in value if name not in by_name]
        for member in members:
            found = [name for name in member.names if name in value]
            if len(found) > 1:
                problems.append((f"this repeats {found[0]}", step(found[1])))
            elif member.required and not found:
                problems.append(("required field missing", step(member.names[0])))
        # Some models write null for a field that they mean to leave out.
        given = [
            (name, by_name[name].shape, each)
            for name, each in value.items()
            if name in by_name
            and (each is not None or by_name[name].required or "null" in by_name[name].shape.kinds)
        ]
        try:
            converted = parse_each(given)
        except Invalid as error:  # Say everything at once: each retry is a paid request.
            raise Invalid(*problems, *error.problems) from None
        if problems:
            raise Invalid(*problems)
        parsed = zip((by_name[name].field.keyword for name, _, _ in given), converted, strict=True)
        values = {keyword: each for keyword, each in parsed if keyword}
        for member in members:
            keyword = member.field.keyword
            if keyword and keyword not in values and (default := member.absent(values)) is not IMPLICIT:
                values[keyword] = default
        return build(**{key: values[key] for key in keywords if key in values})

    return Shape(schema, convert, frozenset({"object"}))


def _member(field: Field, shape_of: Callable[[Any], Shape]) -> _Member:
    hint, default = field.hint, field.default
    if is_field_info(default):
        hint, default = Annotated[hint, default], REQUIRED
    try:
        shape = shape_of(hint)
    except TypeError as error:
        raise TypeError(f"{field.name}: {error}") from error
    names, source = (field.name,), None
    for info in filter(is_field_info, get_args(hint)[1:] if get_origin(hint) is Annotated else ()):
        names = _aliases(info) or names
        if default is REQUIRED and not info.is_required():
            default, source = IMPLICIT if info.default_factory else info.default, info
    return _Member(field, shape, names, default, source)


def _aliases(info: Any) -> Any:
    alias = info.validation_alias or info.alias
    names = tuple(getattr(alias, "choices", [alias] if alias else []))
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{alias!r} works only in a pydantic model")
    return names
