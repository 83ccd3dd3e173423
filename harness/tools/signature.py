"""Reads a function's parameters and docstring, through its decorators, and binds a call's arguments."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from harness.errors import ConfigError, ToolError
from harness.protocols import JsonObject
from harness.tools.context import ToolContext

_MAX_LAYERS = 100
_ARGUMENTS_HEADING = re.compile(r"(Args|Arguments|Parameters|Params|Keyword Args):")
_ARGUMENT = re.compile(r"(\w+)\s*(\(.*\))?:")
_NUMPY_ARGUMENTS = re.compile(r"^Parameters\n-+\n(?:\w+ *(?::.*)?(?:\n|\Z)| .*\n?|\n(?=\w+ *:| ))*", re.M)
_SPHINX_ARGUMENT = re.compile(r"^:(?:param|type) .*\n?(?: .*\n?)*", re.M)


class Signature:
    """The schema of a function's parameters, apart from those that receive the context.

    Raises:
        ConfigError: If a schema cannot describe them.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        import docstring_parser

        from harness.schema import Field, TypeSchema

        self._function = function
        try:
            parameters = _parameters(function)
            hints = {each.name: _hint(each.annotation, function) for each in parameters}
        except (AttributeError, NameError, SyntaxError, TypeError, ValueError) as error:
            raise ConfigError(f"the type hints of the tool {name} cannot be read: {error}") from error
        if starred := [each for each in parameters if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]:
            raise ConfigError(f"the tool {name} takes {starred[0]}, which a schema cannot describe")
        self._positional_only = [each.name for each in parameters if each.kind == each.POSITIONAL_ONLY]
        self._contexts = [key for key, hint in hints.items() if _is_context(hint)]

        docstring = inspect.getdoc(without_partials(function)) or ""
        self.description, listed = _split(docstring)
        texts = {each.arg_name: each.description for each in docstring_parser.parse(f".\n\n{listed}").params}
        fields = [
            Field(each.name, hints[each.name], each.default, texts.get(each.name))
            for each in parameters
            if each.name not in self._contexts
        ]
        self._type = TypeSchema.of_fields(fields, f"the tool {name}")
        self.schema = self._type.schema

    def parse(self, arguments: JsonObject) -> dict[str, Any]:
        """Return the value of each parameter, in order. Raises `ToolError` if the arguments are invalid."""
        try:
            return dict(self._type.parse(arguments))
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from error

    def for_predicate(self, values: dict[str, Any]) -> JsonObject:
        """Return parsed values as plain data, each under its parameter's name and under any alias."""
        from harness.schema import as_arguments

        try:
            plain: dict[str, Any] = as_arguments(values)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from error
        return dict(zip(self.schema["properties"], plain.values(), strict=True)) | plain

    def bind(self, arguments: JsonObject, context: ToolContext) -> Callable[[], Any]:
        """Return the call that these arguments ask for. Raises `ToolError` if they are invalid."""
        values = self.parse(arguments) | dict.fromkeys(self._contexts, context)
        positional = [values.pop(name) for name in self._positional_only]
        return partial(self._function, *positional, **values)


def layers(function: Any) -> Iterator[Any]:
    """Yield a function and each that it wraps, from the outermost in."""

    def walk(layer: Any) -> Iterator[Any]:
        while layer is not None:
            yield layer
            inner = getattr(layer, "__func__", None) or getattr(layer, "__wrapped__", None)
            layer = layer.func if isinstance(layer, partial) else inner

    return islice(walk(function), _MAX_LAYERS)


def without_partials(function: Callable[..., Any]) -> Callable[..., Any]:
    return without_partials(function.func) if isinstance(function, partial) else function


def is_unbound_method(function: Callable[..., Any]) -> bool:
    if isinstance(function, classmethod):
        return True
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>"):
        return False
    try:
        return [each.name for each in _parameters(function)[:1]] in (["self"], ["cls"])
    except (TypeError, ValueError):
        return False


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    else:
        signature = inspect.signature(function)
    bound = {name for layer in layers(function) if isinstance(layer, partial) for name in layer.keywords}
    return [each for each in signature.parameters.values() if each.name not in bound]


def _hint(annotation: object, function: Callable[..., Any]) -> Any:
    """Resolve one parameter's hint. Others, such as the return hint, may exist only for a type checker."""
    if annotation is inspect.Parameter.empty:
        return Any
    *_, inner = layers(function)
    module = sys.modules.get(getattr(inner, "__module__", ""))
    names = getattr(inner, "__globals__", None) or getattr(module, "__dict__", {})

    def resolve(hint: object) -> Any:
        return get_type_hints(SimpleNamespace(__annotations__={"": hint}), names, include_extras=True)[""]

    text = getattr(annotation, "__forward_arg__", annotation)
    try:
        return annotation if _is_context(annotation) else resolve(annotation)
    except NameError:
        if isinstance(text, str) and resolve(text.partition("[")[0]) is ToolContext:
            return ToolContext
        raise


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(hint)))
    return (get_origin(hint) or hint) is ToolContext


def _split(docstring: str) -> tuple[str, str]:
    """Split a docstring into its prose, and its list of arguments in Google's, NumPy's or Sphinx's style."""
    prose: list[str] = []
    listed: list[str] = []
    in_list = False
    for line in docstring.splitlines():
        if _ARGUMENTS_HEADING.fullmatch(line.rstrip()):
            in_list = True
        elif in_list and line[:1].strip():
            # If the heading is the docstring's first line, its entries have lost their indentation.
            in_list = not prose and bool(_ARGUMENT.match(line)) and not line.endswith(":")
            line = f"    {line}" if in_list else line
        (listed if in_list else prose).append(line)
    text = "\n".join(prose)
    for style in (_NUMPY_ARGUMENTS, _SPHINX_ARGUMENT):
        listed += [each.rstrip() for each in style.findall(text)]
        text = style.sub("", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip(), "\n".join(listed)
