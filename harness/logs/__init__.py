"""Works with stored sessions without running them."""

from harness.logs.events import read_events
from harness.logs.forking import fork

__all__ = ["fork", "read_events"]
