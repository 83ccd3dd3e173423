"""Which arguments of a call are valid: blank text, or a JSON object of finite numbers, at most 64 deep."""

import json
import math
from typing import Any

from harness.records.text import well_formed


def parsed(text: str) -> dict[str, Any]:
    """Raises `ValueError`, with the reason that the model is given."""
    try:
        value = _cleaned(json.loads(text), 0) if text.strip() else {}
    except RecursionError:
        raise ValueError("The arguments nest more than 64 deep.") from None
    except ValueError as error:
        raise ValueError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("The arguments must be a JSON object.")
    return value


def _cleaned(value: Any, depth: int) -> Any:
    if depth > 64:
        raise RecursionError
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    if isinstance(value, dict):
        return {well_formed(key): _cleaned(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list):
        return [_cleaned(member, depth + 1) for member in value]
    return well_formed(value) if isinstance(value, str) else value
