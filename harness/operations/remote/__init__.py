"""Commands and file tools that run elsewhere, while keys and the log stay with the harness."""

from harness.operations.remote.proxy import Worker

__all__ = ["Worker"]
