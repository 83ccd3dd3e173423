"""The public exceptions. Each says who must act, and its message is one line."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.records.usage import Usage


class HarnessError(Exception):
    """The base class of every error that the harness raises on purpose."""


class ConfigError(HarnessError):
    """The program or command line must change: a missing key, a bad setting, an illegal name."""


class ServiceUnavailable(ConfigError):
    """A worker, an MCP server or a subagent's provider cannot be reached. Its address may also be wrong.

    Running work is kept: resume the session later, as a `Host` does by itself. An executor with `"reattach"`
    recovery, or an operation manager, raises this to say that it cannot tell yet how an operation ended.
    """


class InputError(HarnessError):
    """The sender must change what it sent. Nothing was logged."""


class ToolError(HarnessError):
    """The model must change its call. Raise it in a tool: the model reads the message as it is."""


class AnswerRejected(HarnessError):
    """The model must answer again. Raise it in `validate_answer`: the model reads the message."""


class ModelError(HarnessError):
    """The model did not answer, and the failure is logged. Commands run on. Resume the session to retry.

    Args:
        message: The cause.
        session_id: The session that failed. Also an attribute.
        usage: The tokens used before the failure. Also an attribute.
        transient: Whether the cause was an outage, which needs nothing fixed. Also an attribute.
    """

    def __init__(self, message: str, session_id: str, usage: "Usage", transient: bool = False) -> None:
        super().__init__(message, session_id, usage, transient)
        self.transient = transient
        self.session_id = session_id
        self.usage = usage

    def __str__(self) -> str:
        return str(self.args[0])


class SessionBusy(HarnessError):
    """Another writer holds the session. Try again when it has closed."""


class SessionNotFound(HarnessError):
    """The store holds no session of that id."""


class SessionExists(HarnessError):
    """The store already holds a session of that id."""


class SessionClosed(HarnessError):
    """This handle accepts no more inputs. Open the session again."""


class StorageError(HarnessError):
    """The store failed, or gave the session to another writer. Acknowledged inputs are safe."""


class LogError(StorageError):
    """A log is damaged, or is in a format that this release does not know. Retrying will not help."""
