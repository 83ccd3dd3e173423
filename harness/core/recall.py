"""The pure half of `Recall`, the tool with which a model reads what has left its context.

The session adds it at its first eviction, so an agent that never evicts never pays for it.
"""

from functools import partial

from harness.core import prompts
from harness.core.step import StepBuilder, Translator
from harness.errors import ToolError
from harness.records.log import RecallAdded
from harness.records.operations import Work
from harness.records.requests import ToolSpec
from harness.records.text import JsonObject

OPERATION, VERSION = "harness:recall", 1
MAX_QUERY = 1_000

_ARGUMENTS = {"query": str, "item": str, "offset": int}
_SPEC = ToolSpec(
    "Recall",
    prompts.RECALL,
    {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "item": {"type": "string"},
            "offset": {"type": "integer"},
        },
    },
)


def is_due(step: StepBuilder) -> bool:
    """Whether the next eviction adds the tool."""
    return step.config.settings.recall and step.state.recall is None


def offer(step: StepBuilder) -> str | None:
    """Add the tool if it is due, and return its name if the model has it."""
    if is_due(step):
        step.log(RecallAdded(_SPEC))
    return step.state.recall.name if step.state.recall else None


def translators(step: StepBuilder) -> dict[str, Translator]:
    if not (spec := step.state.recall):
        return {}
    page = min(step.config.settings.max_result_tokens, step.window // 8)
    return {spec.name: Translator(partial(_translate, spec.name, page), OPERATION, VERSION, "repeat")}


def _translate(tool: str, page_tokens: int, arguments: JsonObject) -> Work:
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        if type(value) is not _ARGUMENTS.get(name):
            raise ToolError(f"{tool} takes query and item, which are strings, and offset, an integer.")
        if isinstance(value, str) and len(value) > MAX_QUERY:
            raise ToolError(f"{name} may have at most {MAX_QUERY:,} characters.")
        if isinstance(value, int) and value < 0:
            raise ToolError("offset must not be negative.")
    return Work({**given, "tool": tool, "page_tokens": page_tokens}, light=True)
