"""Checks the arguments of an `Agent`, and turns each into the part that it stands for."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from harness.config import check_tools
from harness.errors import ConfigError
from harness.limited import unlimited
from harness.llm import catalogue
from harness.methods import check_model
from harness.protocols import (
    Connectable,
    Model,
    Tool,
)
from harness.tools.function import FunctionTool, options_of, tool
from harness.util.connections import Shared

ToolSource: TypeAlias = Tool | Callable[..., Any] | Connectable[Sequence[Tool]]


def model_from(model: str | Model | None) -> Model:
    if model is None:
        model = os.environ.get("HARNESS_MODEL") or catalogue.default_model()
    return catalogue.model(model) if isinstance(model, str) else check_model(model)


def fallbacks_from(first: Model, given: Sequence[str | Model]) -> list[Model]:
    if not isinstance(given, list | tuple):
        raise ConfigError(f"fallbacks must be a list of models, not {given!r:.80}")
    models = [first]
    for each in given:
        model = resolve_model(models, each) if isinstance(each, str) else check_model(each)
        if any(model.name == other.name for other in models):
            raise ConfigError(f"two models are named {model.name}, so the log could not tell them apart")
        models.append(model)
    return models[1:]


def resolve_model(own: Sequence[Model], name: str) -> Model:
    """A name goes to the server, and uses the key, of the agent's first model from the same provider."""
    for model in own:
        if model.name == name:
            return model
    provider = name.strip().partition("/")[0].lower()
    for model in map(unlimited, own):
        if isinstance(model, catalogue.HttpModel) and model.name.startswith(f"{provider}/"):
            return model.sibling(name)
    return catalogue.model(name)


def tools_from(given: Iterable[ToolSource]) -> list[Tool | Shared[Sequence[Tool]]]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError(f"tools must be a list, not {given!r:.80}")
    tools: list[Tool | Shared[Sequence[Tool]]] = []
    for each in given:
        if type(each) is not FunctionTool and callable(each) and options_of(each):
            tools.append(tool(each))  # A decorator above `tool` must run, even one that poses as the tool.
        elif isinstance(each, Tool):
            tools.append(each)
        elif isinstance(each, Connectable):
            tools.append(Shared(each))
        elif hasattr(each, "as_tool"):
            raise ConfigError("an agent becomes a tool through agent.as_tool(name, description)")
        elif not callable(each):
            raise ConfigError(f"{each!r:.80} is neither a tool nor a function")
        elif str(getattr(each, "__module__", "")).startswith("harness.tools"):
            raise ConfigError(f"harness.tools.{each.__name__} makes a tool: call it")
        else:
            tools.append(tool(each))
    check_tools([each for each in tools if isinstance(each, Tool)])
    return tools


def environment_from(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise ConfigError(f"env must map names to text, and is a {type(env).__name__}")
    for name, value in env.items():
        if (
            not (isinstance(name, str) and isinstance(value, str) and name)
            or "=" in name
            or "\0" in name + value
        ):
            raise ConfigError(f"env must map names to text without NUL, and {name!r:.80} does not")
    return dict(env)
