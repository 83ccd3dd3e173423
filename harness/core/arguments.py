"""Reads the arguments of a call, which a model can get wrong in any way."""

import json
import math

from harness.errors import ToolError
from harness.records.text import JsonObject, well_formed

MAX_NESTING = 64


def parse_arguments(raw: str) -> JsonObject:
    """Raises `ToolError` unless `raw` is blank, or an object that can be logged and sent on."""
    if not raw.strip():
        return {}
    try:
        value = _checked(json.loads(raw), MAX_NESTING)
    except RecursionError:
        raise ToolError(f"The arguments nest more than {MAX_NESTING} deep.") from None
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ToolError("The arguments must be a JSON object.")
    return value


def _checked(value: object, depth: int) -> object:
    if depth < 0:
        raise RecursionError
    match value:
        case str():
            return well_formed(value)
        case dict():
            return {well_formed(key): _checked(member, depth - 1) for key, member in value.items()}
        case list():
            return [_checked(member, depth - 1) for member in value]
        case float() if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
    return value
