"""Runs commands and file tools on a worker, while API keys and the log stay with the harness."""

from harness.operations.remote.proxy import Worker

__all__ = ["Worker"]
