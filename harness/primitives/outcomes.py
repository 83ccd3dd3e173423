"""Failed outcomes that every operation manager and executor should word in the same way."""

from attrs import evolve

from harness.errors import ToolError
from harness.protocols import Job, Operation, Outcome, Part, Text
from harness.records.settings import Settings
from harness.util.containment import describe, message_of
from harness.util.secrets import log_traceback, mask


class OutcomeUnknown(ToolError):
    """The work may have had effects. The message is a clause that says why nobody can tell."""


def error_outcome(error: BaseException) -> Outcome:
    """Make a failed outcome from an exception, and log the traceback of any but a `ToolError`.

    Args:
        error: The exception. A group with one member is unwrapped.

    Returns:
        An outcome with the exception's type and message, or with the message alone for a `ToolError`.
        Secrets in the message are masked.
    """
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, OutcomeUnknown):
        return unknown_outcome(mask(message_of(error)))
    if not isinstance(error, ToolError):
        log_traceback("A tool call failed.", error)
    text = (isinstance(error, ToolError) and message_of(error)) or describe(error)
    return Outcome.of("failed", mask(text))


def unknown_outcome(why: str, partial_output: tuple[Part, ...] = ()) -> Outcome:
    """Make a failed outcome which says that the work may have had effects and was not retried.

    Args:
        why: The reason that the result is unknown, as a clause such as "the connection was lost".
        partial_output: Any output that the work produced.
    """
    headline = f"Failed, outcome unknown: {why}. It may have had effects, and was not run again."
    return evolve(_failed(headline, partial_output), unknown=True)


def timeout_outcome(job: Job, partial_output: tuple[Part, ...] = ()) -> Outcome:
    """Make a failed outcome which says that the job reached its deadline.

    Args:
        job: The job whose timeout the message states.
        partial_output: Any output that the work produced.
    """
    return _failed(
        f"Timed out after {effective_timeout(job.operation, job.session.settings):g} s.", partial_output
    )


def effective_timeout(operation: Operation, settings: Settings) -> float:
    """Return the operation's timeout in seconds, or the session's default if it has none."""
    return settings.operation_timeout if operation.timeout is None else operation.timeout


def _failed(headline: str, partial_output: tuple[Part, ...]) -> Outcome:
    match partial_output:
        case (Text(text), *rest):
            return Outcome("failed", (Text(f"{headline}\n{text}"), *rest))
        case _:
            return Outcome("failed", (Text(headline), *partial_output))
