"""Spells out what JSON Schema leaves implicit, since OpenAI and Gemini refuse a tool without it."""

from collections.abc import Mapping
from typing import Any

from harness.records.text import JsonObject

_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *(
        "additionalProperties",
        "unevaluatedProperties",
        "anyOf",
        "oneOf",
        "allOf",
        "not",
        "if",
        "then",
        "else",
    ),
}


def explicit(parameters: JsonObject) -> JsonObject:
    """Return a schema with the same meaning, in which the root has `properties` and each array `items`."""
    schema: dict[str, Any] = _with_items(parameters)
    schema.setdefault("type", "object")
    schema.setdefault("properties", {})
    return schema


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NESTED:
            result[keyword] = _with_items(value)
        elif keyword in _NAMED and isinstance(value, Mapping):
            result[keyword] = {name: _with_items(each) for name, each in value.items()}
    kind = schema.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and schema.get("items", True) is True:
        result["items"] = {}
    return result
