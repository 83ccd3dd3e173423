"""Converts an MCP tool's name and schema to forms that every provider accepts."""

import hashlib
import json
import re
from collections import defaultdict
from typing import Any

from harness.core.arguments import parse_arguments
from harness.protocols import JsonObject

MAX_NAME = 64


def tool_name(server: str, tool: str) -> str:
    """Return a name that every provider accepts. It does not depend on which other tools exist."""
    name = f"{server}__{tool}"
    if (
        re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)
        and len(name) <= MAX_NAME
        and name.find("__") == len(server)
    ):
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    legal = re.sub(r"[^\w-]|^(?![A-Za-z])", "_", f"{server[:20]}__{tool}", flags=re.ASCII)
    return f"{legal[: MAX_NAME - 9]}_{digest}"


def portable_schema(schema: JsonObject) -> JsonObject:
    """Flatten the schema's top level into the plain object that providers require.

    The result may accept more than the original. The server still validates each call against its own schema.
    """
    top: dict[str, Any] = dict(parse_arguments(json.dumps(schema)))
    whole = [top, _resolve_ref(top, top), *_branches(top, "allOf")]
    properties: dict[str, object] = {}
    for part in whole:
        properties |= {name: each for name, each in _properties(part).items() if name not in properties}
    choices: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for part in (*_branches(top, "anyOf"), *_branches(top, "oneOf")):
        for name, each in _properties(part).items():
            choices[name][json.dumps(each)] = each
    for name, distinct in choices.items():
        first, *others = distinct.values()
        properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
    required = [name for part in whole if isinstance(part.get("required"), list) for name in part["required"]]
    top["required"] = list(dict.fromkeys(map(str, required))) or None
    left_out = ("$schema", "$ref", "allOf", "anyOf", "oneOf", "not", "enum")
    kept = {key: value for key, value in top.items() if key not in left_out and value is not None}
    return {**kept, "type": "object", "properties": properties}


def _branches(top: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = top[key] if isinstance(top.get(key), list) else []
    return [_resolve_ref(each, top) or each for each in listed if isinstance(each, dict)]


def _resolve_ref(schema: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Return the part of `top` that the schema's `$ref` points to, or an empty schema."""
    target: Any = top
    for step in str(schema.get("$ref", "")).removeprefix("#/").split("/"):
        target = target.get(step) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else {}


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    return schema["properties"] if isinstance(schema.get("properties"), dict) else {}
