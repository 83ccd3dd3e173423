"""The `Peek` and `Cancel` tools."""

import re

from harness.errors import ToolError
from harness.operations.steering import CancelExecutor, PeekExecutor
from harness.protocols import JsonObject, Tool, Work
from harness.tools.simple import SimpleTool


def peek() -> Tool:
    """Lets the model read the latest output of one of its running calls."""
    description = "Read the latest output of a running call, by its id, such as c3."
    return SimpleTool("Peek", description, {"call": str}, PeekExecutor(), _plan)


def cancel() -> Tool:
    """Lets the model end one of its running calls."""
    return SimpleTool("Cancel", "End a running call, by its id.", {"call": str}, CancelExecutor(), _plan)


def _plan(arguments: JsonObject) -> Work:
    if not re.fullmatch(r"c[0-9]{1,12}", str(arguments["call"])):
        raise ToolError("call must be the id that you were told is still running, such as c3.")
    return Work(arguments, light=True)
