"""Checks the arguments with which a call is approved, before the approval is accepted."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol, runtime_checkable

from harness.core.approvals import SEPARATOR
from harness.core.state import State
from harness.errors import ConfigError, InputError
from harness.hooks import translate_with
from harness.logs.queries import replay
from harness.output import Output
from harness.protocols import JsonObject, Store, Tool
from harness.records.inputs import Approval


@runtime_checkable
class _Delegating(Protocol):
    @property
    def local_tools(self) -> Sequence[Tool]: ...


async def check_edit(
    store: Store, state: State, decision: Approval, tools: Sequence[Tool] = (), deps: object = None
) -> None:
    """Raise `InputError` unless the call's tool takes `decision.arguments`.

    A tool that is not among `tools`, or a subagent's among them, is represented by its logged schema.
    """
    if decision.arguments is None:
        return
    head, _, inner = decision.call.partition(SEPARATOR)
    if not (call := state.calls.get(head)):
        raise InputError("the call has ended")
    tool = next((each for each in tools if each.spec.name == call.name), None)
    if inner:
        below = tool.local_tools if isinstance(tool, _Delegating) else ()
        edit = Approval(inner, True, arguments=decision.arguments)
        await check_edit(store, await replay(store, call.child), edit, below, deps)
    elif problem := _problem(state, call.name, tool, decision.arguments, deps):
        raise InputError(f"{call.name} does not take these arguments, so the call still waits: {problem}")


def _problem(state: State, name: str, tool: Tool | None, arguments: JsonObject, deps: object) -> str | None:
    if tool:
        try:
            translate_with(deps, tool, arguments)
        except Exception as error:
            return str(error) or type(error).__name__
        return None
    for spec in state.setup.tools:
        if spec.name == name:
            with suppress(ConfigError):  # An MCP server's schema may be invalid. The server judges then.
                return Output.of(spec.parameters).problem(json.dumps(arguments))
    return None
