"""The shape of a union. An object goes to the member that its tag names, or else to the only one it fits."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from harness.schema.shape import Invalid, Schema, Shape, any_of, kind_of, resolved, step


def union_shape(members: Sequence[Shape], definitions: Mapping[str, Schema]) -> Shape:
    def properties(member: Shape) -> Schema:
        # Looked up on use, as the definition of a recursive class is still empty here.
        return dict(resolved(member.schema, definitions).get("properties", {}))

    for one, other in combinations(members, 2):
        if one.schema != other.schema and properties(one) and properties(one) == properties(other):
            raise TypeError(f"{_name(one)} and {_name(other)} have the same fields: give each a Literal tag")

    def convert(value: Any) -> Any:
        candidates = [member for member in members if kind_of(value) in member.kinds]
        if isinstance(value, dict) and len(candidates) > 1:
            candidates = _by_tag(value, [(member, properties(member)) for member in candidates])
        fits: list[tuple[Shape, Any]] = []
        problems: list[tuple[str, str]] = []
        for member in candidates:
            try:
                fits.append((member, member.parse(value)))
            except Invalid as error:
                problems += error.problems
        if not fits:
            raise Invalid(*dict.fromkeys(problems))
        if isinstance(value, int | float):
            return next((parsed for _, parsed in fits if type(parsed) is type(value)), fits[0][1])
        if len(fits) == 1 or not isinstance(value, dict) or not properties(fits[0][0]):
            return fits[0][1]
        knowing = [fit for fit in fits if value.keys() <= properties(fit[0]).keys()] or fits
        exact = [fit for fit in knowing if value.keys() == properties(fit[0]).keys()] or knowing
        if len(exact) > 1:
            raise ValueError(f"this fits {' and '.join(_name(each) for each, _ in exact)}: give every field")
        return exact[0][1]

    kinds = frozenset(kind for member in members for kind in member.kinds)
    return Shape(any_of(member.schema for member in members), convert, kinds)


def _by_tag(value: dict[str, Any], members: Sequence[tuple[Shape, Schema]]) -> list[Shape]:
    """Keep the members that the value's tags allow, so that errors are about the one that was meant."""
    for name, given in value.items():
        tags = [_choices(properties.get(name, {})) for _, properties in members]
        if all(tags):
            members = [member for member, choices in zip(members, tags, strict=True) if given in choices]
            if not members:
                known = [tag for choices in tags for tag in choices]
                raise Invalid((f"expected one of {known!r:.200}, got {given!r:.80}", step(name)))
    return [member for member, _ in members]


def _choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _name(member: Shape) -> str:
    return str(member.schema.get("$ref", "an object")).removeprefix("#/$defs/")
