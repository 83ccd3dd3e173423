"""Converts a Python type to a JSON Schema for the model, the model's JSON to that type, and values to JSON.

One walk over a type builds both its schema and its parser, so the two cannot disagree. A constraint that the
walk cannot enforce refuses the type. pydantic judges its own types, and is imported only if it meets one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from harness.errors import ConfigError
from harness.schema.compiler import Compiler
from harness.schema.fields import Field
from harness.schema.shape import Invalid, Schema, Shape, subschemas
from harness.schema.values import as_arguments, as_json
from harness.util.secrets import mask

__all__ = ["Field", "TypeSchema", "as_arguments", "as_json"]


class TypeSchema:
    """A type's JSON Schema, as `schema`, and a parser for values of that type."""

    def __init__(self, shape: Shape, definitions: dict[str, Schema]) -> None:
        self._shape = shape
        self.schema = _with_definitions(shape.schema, definitions)

    @classmethod
    def of(cls, hint: Any, owner: str) -> "TypeSchema":
        """Describe a type.

        Args:
            hint: The type.
            owner: What the type belongs to, such as "the tool search", for error messages.

        Raises:
            ConfigError: If JSON cannot express the type, or one of its constraints cannot be enforced.
        """
        compiler = Compiler()
        with _refusing(owner):
            return cls(compiler.shape(hint), compiler.definitions)

    @classmethod
    def of_fields(cls, fields: Sequence[Field], owner: str) -> "TypeSchema":
        """Describe an object with these fields, which parses to a dict. Raises as `of` does."""
        compiler = Compiler()
        with _refusing(owner):
            return cls(compiler.fields(fields, dict), compiler.definitions)

    def parse(self, value: object) -> Any:
        """Convert a JSON value to the type. Raises `ValueError`, which names each problem and its path."""
        try:
            return self._shape.parse(value)
        except Invalid as error:
            raise ValueError(mask(str(error))) from error


@contextmanager
def _refusing(owner: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, NameError) as error:
        raise ConfigError(f"{owner} has a type that JSON cannot express: {error}") from error


def _with_definitions(root: Schema, definitions: dict[str, Schema]) -> Schema:
    """Put the object itself at the root, as providers require, and not a reference to it."""
    root, definitions = dict(root), dict(definitions)
    if reference := root.pop("$ref", None):
        name = reference.removeprefix("#/$defs/")
        recursive = any(each.get("$ref") == reference for each in subschemas({"$defs": definitions}))
        root = (definitions[name] if recursive else definitions.pop(name)) | root
    return root | ({"$defs": definitions} if definitions else {})
