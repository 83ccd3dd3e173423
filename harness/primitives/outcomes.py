"""The endings that every manager and executor words in the same way."""

from harness.errors import ToolError
from harness.protocols import Job, Operation, Outcome, Part, Text
from harness.records.settings import Settings


def failure(error: BaseException) -> Outcome:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    name, message = type(error).__name__, str(error)
    if isinstance(error, ToolError) or not message:
        return Outcome.of("failed", message or name)
    return Outcome.of("failed", f"{name}: {message}")


def unknown(why: str, so_far: tuple[Part, ...] = ()) -> Outcome:
    return _failed(f"Failed, outcome unknown: {why}. It may have had effects, and was not run again.", so_far)


def timed_out(job: Job, so_far: tuple[Part, ...] = ()) -> Outcome:
    return _failed(f"Timed out after {timeout_of(job.operation, job.session.settings):g} s.", so_far)


def timeout_of(operation: Operation, settings: Settings) -> float:
    return settings.operation_timeout if operation.timeout is None else operation.timeout


def _failed(headline: str, so_far: tuple[Part, ...]) -> Outcome:
    match so_far:
        case (Text(text), *rest):
            return Outcome("failed", (Text(f"{headline}\n{text}"), *rest))
        case _:
            return Outcome("failed", (Text(headline), *so_far))
