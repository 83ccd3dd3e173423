"""The simulated program's hooks and validator. Each takes time, so that faults and steps can land in it."""

from collections.abc import Mapping
from typing import Any

import trio

from harness.errors import AnswerRejected, ToolError
from harness.hooks import CallInfo, CallOutput

SECRET = " (a secret)"
WRONG_ANSWER = "This is an answer that is wrong, as planned."
TAKES = 0.5


def edited(arguments: Mapping[str, Any], *, valid: bool) -> dict[str, Any]:
    if not valid:
        return {**arguments, "timeout": 0}
    return {"task": f"{arguments['task']}!"} if "task" in arguments else {**arguments, "edited": True}


async def _before(call: CallInfo, deps: object) -> dict[str, Any] | None:
    await trio.sleep(TAKES)
    match call.arguments.get("hook"):
        case "refuses":
            raise ToolError("the hook refuses it.")
        case "raises":
            raise RuntimeError(SECRET)
        case "changes":
            return call.arguments | {"hook": "changed"}
    return None


async def _after(call: CallInfo, output: CallOutput, deps: object) -> str:
    await trio.sleep(TAKES * (output.status != "running"))
    return output.text.replace(SECRET, "")


async def _validate(answer: object, deps: object) -> None:
    await trio.sleep(TAKES)
    if WRONG_ANSWER in str(answer):
        raise AnswerRejected("it is wrong.")


HOOKS: dict[str, Any] = {"before_call": _before, "after_call": _after, "validate_answer": _validate}
