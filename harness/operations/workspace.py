"""The operations that belong where the workspace is."""

from harness.operations.files import EditExecutor, WriteExecutor
from harness.operations.images import ViewImageExecutor
from harness.protocols import Executor


def workspace_executors() -> list[Executor]:
    """What a worker serves beside the shell. Skills stay with the harness, which read their catalogue."""
    return [WriteExecutor(), EditExecutor(), ViewImageExecutor()]
