"""Builds results from operation states, since Unreal Agent stores only the state."""

from base64 import b64decode
from typing import Any

from harness.cli.importing.source import Go, Operation, read
from harness.core import prompts
from harness.primitives.images import fit_image
from harness.records.content import Part, Text
from harness.records.operations import Outcome
from harness.records.text import dumps


class Result(Go, frozen=True):
    out: str = ""
    err: str = ""
    exit_code: int = 0
    content: str | None = None
    error: str = ""


class State(Go, frozen=True):
    """The state fields needed from any built-in operation type."""

    result: Result | None = None
    terminal_error: str = ""
    out_path: str = ""
    err_path: str = ""
    content: str | None = None
    value: Any = None
    terminal_result: Any = None


def as_text(value: object) -> str:
    return value if isinstance(value, str) and value.strip() else dumps(value).decode()


def outcome_of(operations: list[Operation]) -> Outcome:
    content = tuple(part for operation in operations for part in _content(operation))
    statuses = {operation.status for operation in operations}
    if statuses == {"completed"}:
        return Outcome("completed", content)
    return Outcome("canceled" if statuses <= {"completed", "canceled"} else "failed", content)


def _content(operation: Operation) -> list[Part]:
    if operation.type not in ("shell", "view_image", "skill_use", "value", "remote_job"):
        return [Text(as_text(operation.state) if operation.ended else prompts.OUTCOME_UNKNOWN)]
    state = read(operation.state or {}, State)
    result = state.result or Result()
    if operation.status != "completed" or result.error:
        error = state.terminal_error or result.error or operation.status
        return _lines(
            state.out_path and f"Stdout capture: {state.out_path}",
            state.err_path and f"Stderr capture: {state.err_path}",
            f"Error: {error}" if operation.ended else prompts.OUTCOME_UNKNOWN,
        )
    match operation.type:
        case "shell":
            code = f"Exit code: {result.exit_code}" if result.exit_code else ""
            return _lines(result.out, result.err and f"Stderr:\n{result.err}", code)
        case "view_image":
            try:
                return [fit_image(b64decode((result.content or "").rpartition(",")[2]))]
            except ValueError as problem:
                return _lines(f"[an image that could not be imported: {problem}]")
        case "skill_use":
            return _lines(b64decode(state.content or "").decode(errors="replace"))
    return _lines(as_text(state.value if operation.type == "value" else state.terminal_result))


def _lines(*lines: str) -> list[Part]:
    return [Text("\n".join(filter(None, lines)))]
