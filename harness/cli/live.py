"""Live progress on a terminal: the streaming reply, the running calls and the token totals."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import trio
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from harness.cli.reports import PlainReport, progress_lines
from harness.cli.terminal import describe_call, describe_spend, json_line, one_line, printable
from harness.cli.terminal_approvals import Asker, someone_can_answer
from harness.core.results import Result
from harness.errors import HarnessError
from harness.records.events import Event
from harness.session import Session
from harness.util.exceptions import ungrouped

MAX_CALLS = 8
OUTPUT_LINES = 6
"""The lines of output that the running calls share."""
OUTPUT_SECONDS = 0.5
CATCH_UP_SECONDS = 2


async def watch_output(session: Session, outputs: dict[str, str]) -> None:
    """Keep the latest output of the running calls in `outputs`, until cancelled."""
    try:
        while True:
            await trio.sleep(OUTPUT_SECONDS)
            running = [call.id for call in session.snapshot.running[:OUTPUT_LINES] if call.started_at]
            for call in outputs.keys() - running:
                del outputs[call]
            for call in running:
                with suppress(HarnessError):  # It has just ended, or its worker is out of reach.
                    outputs[call] = await session.runtime.peek(call)
    finally:
        outputs.clear()


def status_lines(result: Result, now: float, outputs: Mapping[str, str]) -> list[str]:
    """Return a line for each running call with the end of its output, then a line of totals."""
    lines = []
    for call in result.running[:MAX_CALLS]:
        age = "queued" if call.started_at is None else f"{max(0, now - call.started_at):.0f} s"
        lines.append(f"{call.id:>5} {age:>7}  {describe_call(call.tool, json_line(call.arguments))}")
        # A progress bar redraws its line after a carriage return.
        rows = (row.rstrip().rpartition("\r")[2] for row in outputs.get(call.id, "").split("\n"))
        latest = [row for row in rows if row][-max(1, OUTPUT_LINES // len(result.running)) :]
        lines += (f"{'|':>7} {printable(row[:500]).expandtabs()}" for row in latest)
    if len(result.running) > MAX_CALLS:
        lines.append(f"      and {len(result.running) - MAX_CALLS} more")
    return [*lines, f"{result.session_id}: turn {result.turns}, {describe_spend(result.usage, result.cost)}"]


class LiveReport(PlainReport):
    """Keeps the newest text in the live area, because it may be the answer, which goes to stdout."""

    shows_text = True

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._text = ""
        self._reply_complete = False
        self._outputs: dict[str, str] = {}
        self._asker = Asker(self._console)
        self._live: Live | None = None
        self._printed = 0
        """The number of the last record that was handled."""
        self._progressed = trio.Event()

    async def follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        self._console.print(f"session {session.id}", style="dim")
        self._printed = session.runtime.found_seq
        self._start(session)
        try:
            with ungrouped():
                async with trio.open_nursery() as watchers:
                    watchers.start_soon(watch_output, session, self._outputs)
                    async for event in events:
                        if event.type == "text_delta" and not self._reply_complete:
                            self._text += event.text
                        elif event.type not in ("progress", "transition", "operation"):
                            await trio.to_thread.run_sync(self._handle, event)
                        self._printed = event.seq or self._printed
                        self._progressed.set()
                    watchers.cancel_scope.cancel()
        finally:
            self._stop()
            self._live = None

    async def ask(self, session: Session) -> bool:
        if not (session.snapshot.approvals and someone_can_answer()):
            return False
        with trio.move_on_after(CATCH_UP_SECONDS):  # The question comes after the lines that lead to it.
            while not self._live or self._printed < session.snapshot.seq:
                self._progressed = trio.Event()
                await self._progressed.wait()
        self._stop()
        if (decided := await self._asker.decide(session)) and self._live:
            self._start(session)
        return decided

    def _start(self, session: Session) -> None:
        self._live = Live(console=self._console, get_renderable=lambda: self._view(session), transient=True)
        self._live.start(refresh=True)
        self._console.show_cursor()  # A hidden cursor would stay hidden after a kill or Ctrl-Z.
        self._progressed.set()

    def _stop(self) -> None:
        if self._live:
            self._live.stop()

    def _handle(self, event: Event) -> None:
        lines = progress_lines(event) if event.record else []
        if event.type == "model_response":
            self._reply_complete = bool(self._text)
        if event.type == "text_reset" and not self._reply_complete:
            self._text = ""
            self._console.print(one_line(event.text, 500), style="dim")
        elif self._reply_complete and (lines or event.type in ("text_delta", "turn")):
            self._console.print(printable(self._text.strip()))
            self._text, self._reply_complete = event.text if event.type == "text_delta" else "", False
        for line in lines:
            self._console.print(line, style="dim", no_wrap=True, overflow="ellipsis")

    def _view(self, session: Session) -> Group:
        status = status_lines(session.snapshot, time.time(), self._outputs)
        width, height = self._console.size
        rows = max(1, height - len(status) - 2)
        text = printable(self._text[-rows * width :]).rstrip()
        tail = Text(text).wrap(self._console, width)[-rows:] if text else []
        return Group(*tail, *(Text(line, "cyan", no_wrap=True, overflow="ellipsis") for line in status))
