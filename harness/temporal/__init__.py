"""Sessions across machines: Temporal places each active one on a worker, and moves it if that dies."""

from importlib.util import find_spec

from harness.errors import ConfigError

if not find_spec("temporalio"):
    raise ConfigError("harness.temporal needs temporalio: install trio-harness[temporal]")

from harness.temporal.activity import worker
from harness.temporal.client import Client

__all__ = ["Client", "worker"]
