"""Typed answers: the schema that the model is given, and the check of what it says."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from harness.errors import ConfigError

_MAX_PROBLEMS = 10
_FENCED = re.compile(r"^```[A-Za-z]*[ \t]*\r?\n(.*)\n```", re.DOTALL | re.MULTILINE)


@frozen
class Output:
    schema: Mapping[str, Any]
    _convert: Callable[[object], Any]

    @classmethod
    def of(cls, wanted: object) -> "Output":
        """`wanted` is a type, or a JSON Schema."""
        if isinstance(wanted, Mapping):
            return cls(wanted, _validator(wanted))
        from harness.tools.shapes import Shape

        shape = Shape(wanted, "output")
        return cls(shape.schema, shape.parse)

    def parse(self, text: str) -> Any:
        """Raises `ValueError`. Models like to fence JSON, which is not worth a turn to correct."""
        fenced = _FENCED.search(text)
        try:
            return self._convert(json.loads(fenced[1] if fenced else text, parse_constant=_no_constant))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not JSON: {error}") from error
        except RecursionError:
            raise ValueError("it nests too deep") from None

    def problem(self, text: str) -> str | None:
        try:
            self.parse(text)
        except ValueError as error:
            return str(error)
        return None


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _validator(schema: Mapping[str, Any]) -> Callable[[object], Any]:
    import jsonschema
    import referencing
    from referencing.exceptions import Unresolvable

    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ConfigError(
            f"output is not a JSON Schema: {error.message:.200} at {error.json_path}"
        ) from error
    # With an empty registry, a `$ref` is never fetched.
    validator = dialect(schema, registry=referencing.Registry())

    def convert(value: Any) -> Any:
        try:
            problems = [f"{each.message:.300} @ {each.json_path}" for each in validator.iter_errors(value)]
        except Unresolvable as error:
            raise ValueError(f"the schema refers to {error.ref!r:.100}, which it does not hold") from error
        if problems:
            raise ValueError("; ".join(problems[:_MAX_PROBLEMS]))
        return value

    return convert
