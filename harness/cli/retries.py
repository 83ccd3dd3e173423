"""Shows the retries that are not among the session's events: those of connections and of subagents."""

import logging
import re
import sys
from collections.abc import Callable
from contextlib import suppress

from harness.cli.terminal import one_line

_SUBAGENT_ID = re.compile(r".*:[0-9a-f]{16}")


def _to_stderr(text: str) -> None:
    with suppress(OSError):  # Output that cannot be written must not cost the session's work.
        if sys.stderr:
            print(text, file=sys.stderr, flush=True)


class RetryHandler(logging.Handler):
    """A handler for the `harness` logger. It drops every other record, as the reports cover those."""

    show: Callable[[str], None] = staticmethod(_to_stderr)

    def emit(self, record: logging.LogRecord) -> None:
        session_id = getattr(record, "session_id", None)
        if getattr(record, "retry", False) and (not session_id or _SUBAGENT_ID.fullmatch(session_id)):
            self.show(one_line(record.getMessage(), 500))


RETRIES = RetryHandler()
