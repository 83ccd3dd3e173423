"""Works with stored sessions without running them."""

from harness.logs.events import read_events
from harness.logs.forking import fork
from harness.logs.listing import list_sessions

__all__ = ["fork", "list_sessions", "read_events"]
