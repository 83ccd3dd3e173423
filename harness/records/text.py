"""Text and JSON as they enter the harness."""

import json
from collections.abc import Mapping
from typing import TypeAlias

JsonObject: TypeAlias = Mapping[str, object]
"""A JSON object, as a mapping with text keys."""

BYTES_PER_TOKEN = 4


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which no provider accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count_tokens(text: str) -> int:
    """An estimate that needs no tokenizer. A provider's reported usage corrects it each turn."""
    size = len(text) if text.isascii() else len(text.encode("utf-8", "replace"))
    return -(-size // BYTES_PER_TOKEN)


def clip(text: str, tokens: int) -> str:
    """Keep the head and the tail within about `tokens`, and say how much lay between."""
    if count_tokens(text) <= tokens:
        return text
    data = text.encode("utf-8", "replace")
    half = max(1, tokens * BYTES_PER_TOKEN // 2 - 16)
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{head}\n[{len(data) - 2 * half} bytes left out]\n{tail}"


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def dumps(value: object) -> bytes:
    """Compact JSON on one line. A lone surrogate becomes its JSON escape, so nothing is lost."""
    return _encode(value).encode("utf-8", "backslashreplace")
