"""Jobs as an operation manager would hand them to an executor."""

import trio

from harness.protocols import Job, Operation, SessionContext
from harness.records.settings import Settings


class Clock:
    """The wall clock of one run of a harness, which starts at `start`."""

    def __init__(self, start):
        self.offset = start - trio.current_time()

    def now(self):
        return self.offset + trio.current_time()


def new_job(folder, call="c1", *, at_site=True, now=0, recovery="reattach", **fields):
    """Two jobs of one `call` are one operation, before and after a restart."""
    (folder / "work").mkdir(exist_ok=True)
    session = SessionContext(
        session_id="s",
        scope="s/n",
        workspace=folder / "work",
        env={},
        settings=Settings(),
        executors=(),
        sources=Clock(now),
        link=None,
    )
    operation = Operation(call, "test", 1, f"s/n/{call}", recovery, "awaiting", **fields)
    return Job(operation, session, folder / "operations" / call, at_site)
