"""Operation managers. `harness.Worker` is in `remote`, which is imported only when it is used."""

from harness.operations.local import LocalOperations

__all__ = ["LocalOperations"]
