"""Typed answers: the schema that the model is given, and the validation of its answer."""

import json
import math
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from harness.errors import ConfigError
from harness.records.classes import frozen
from harness.records.text import clip

_MAX_PROBLEMS = 10
_PROBLEM_TOKENS = 100
"""A validation message starts with the value and ends with the rule, so a long one loses its middle."""
_FENCE = re.compile(r"^[ \t]*```+[A-Za-z0-9]*\s+", re.MULTILINE)
_CLOSING = re.compile(r"\s*(?:`{0,2}\s*\Z|```+(?!.*```))", re.DOTALL)
"""The end of the text, or a fence with no other after it: of two blocks, neither is surely the answer."""
_JAVASCRIPT_GROUP = re.compile(r"\\k<(\w+)>|\\.|\[(?:\\.|[^]\\])*]|\(\?<(\w+)>")


@frozen
class Output:
    """The required form of a session's answer: a JSON Schema and its parser."""

    schema: Mapping[str, Any]
    _convert: Callable[[object], Any]

    @classmethod
    def of(cls, wanted: object) -> "Output":
        """Make an `Output` from a type or a JSON Schema.

        Raises:
            ConfigError: If JSON cannot express the type, or the schema is invalid.
        """
        if isinstance(wanted, Mapping):
            return cls(wanted, _validator(wanted))
        from harness.schema import TypeSchema

        type_schema = TypeSchema.of(wanted, "output")
        return cls(type_schema.schema, type_schema.parse)

    def parse(self, text: str) -> Any:
        """Parse and validate an answer. One Markdown code fence, closed or not, is accepted to save a turn.

        Raises:
            ValueError: If the answer is not JSON or does not match. The message is suitable for the model.
        """
        try:
            return self._convert(_decode(text))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not JSON: {error}") from error
        except RecursionError:
            raise ValueError("it nests too deep") from None

    def problem(self, text: str) -> str | None:
        """Return the reason that `parse` rejects `text`, or `None` if the text is valid."""
        try:
            self.parse(text)
        except ValueError as error:
            return str(error)
        return None


def _decode(text: str) -> object:
    decoder = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)
    if not (fence := _FENCE.search(text)):
        return decoder.decode(text)
    value, end = decoder.raw_decode(text, fence.end())
    if not _CLOSING.match(text, end):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written:.40} is not JSON: a number must be finite")
    return number


def _validator(schema: Mapping[str, Any]) -> Callable[[object], Any]:
    import jsonschema
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        schema = json.loads(json.dumps(schema), object_hook=_with_python_patterns)
        dialect.check_schema(schema)
    except TypeError as error:
        raise ConfigError(f"output is not a JSON Schema: {error}") from error
    except jsonschema.SchemaError as error:
        raise ConfigError(
            f"output is not a JSON Schema: {error.message:.200} at {error.json_path}"
        ) from error
    # This registry holds the dialects' own schemas, and never fetches one.
    root = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
    _check_references(root, REGISTRY.resolver_with_root(root))
    validator = dialect(schema, registry=REGISTRY)

    def convert(value: Any) -> Any:
        try:
            problems = list(islice(validator.iter_errors(value), _MAX_PROBLEMS))
        except Unresolvable as error:
            raise ValueError(f"the schema refers to {error.ref!r:.100}, which it does not hold") from error
        if problems:
            raise ValueError(
                "; ".join(f"{clip(p.message, _PROBLEM_TOKENS)} @ {p.json_path}" for p in problems)
            )
        return value

    return convert


def _with_python_patterns(schema: dict[str, Any]) -> dict[str, Any]:
    """JSON Schema's patterns are JavaScript's, which spells named groups differently."""

    def translated(pattern: str) -> str:
        return _JAVASCRIPT_GROUP.sub(
            lambda match: f"(?P={match[1]})" if match[1] else f"(?P<{match[2]}>" if match[2] else match[0],
            pattern,
        )

    if isinstance(pattern := schema.get("pattern"), str):
        schema["pattern"] = translated(pattern)
    if isinstance(patterns := schema.get("patternProperties"), dict):
        schema["patternProperties"] = {translated(key): each for key, each in patterns.items()}
    return schema


def _check_references(resource: Any, resolver: Any) -> None:
    """Reject a broken `$ref` before a request is paid for, since no answer could satisfy it."""
    from referencing.exceptions import Unresolvable

    if reference := resource.contents.get("$ref"):
        try:
            resolver.lookup(reference)
        except Unresolvable as error:
            raise ConfigError(f"output refers to {reference!r:.100}, which it does not hold") from error
    for inner in resource.subresources():
        if isinstance(inner.contents, Mapping):
            _check_references(inner, resolver.in_subresource(inner))
