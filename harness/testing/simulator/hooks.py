"""The simulated program's hooks and validator. Each takes time, so that faults and steps can land in it."""

from collections.abc import Mapping
from typing import Any

import trio

from harness.errors import AnswerRejected, ToolError
from harness.hooks import CallInfo, CallOutput
from harness.testing.checkers import program

SECRET, WRONG_ANSWER = program.SECRET, program.WRONG_ANSWER
TAKES = 0.5


def edited(arguments: Mapping[str, Any], *, valid: bool) -> dict[str, Any]:
    if not valid:
        return {**arguments, "timeout": 0}
    return {"task": f"{arguments['task']}!"} if "task" in arguments else {**arguments, "edited": True}


async def _before(call: CallInfo, deps: object) -> Mapping[str, Any] | None:
    await trio.sleep(TAKES)
    if call.arguments.get("hook") == "raises":
        raise RuntimeError(SECRET)
    if isinstance(verdict := program.verdict(call.arguments), str):
        raise ToolError(verdict)
    return verdict


async def _after(call: CallInfo, output: CallOutput, deps: object) -> str:
    await trio.sleep(TAKES * (output.status != "running"))
    return output.text.replace(SECRET, "")


async def _validate(answer: object, deps: object) -> None:
    await trio.sleep(TAKES)
    if WRONG_ANSWER in str(answer):
        raise AnswerRejected("it is wrong.")


HOOKS: dict[str, Any] = {"before_call": _before, "after_call": _after, "validate_answer": _validate}
