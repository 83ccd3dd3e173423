"""Live progress on a terminal: the streaming reply, the running calls and the token totals."""

import time
from collections.abc import AsyncIterator

import trio
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from harness.cli.reports import PlainReport, progress_lines
from harness.cli.terminal import describe_call, describe_spend, json_line, one_line, printable
from harness.core.results import Result
from harness.records.events import Event
from harness.session import Session

MAX_CALLS = 8


def status_lines(result: Result, now: float) -> list[str]:
    """Return a line for each running call, then a line of totals."""
    lines = []
    for call in result.running[:MAX_CALLS]:
        age = "queued" if call.started_at is None else f"{max(0, now - call.started_at):.0f} s"
        lines.append(f"{call.id:>5} {age:>7}  {describe_call(call.tool, json_line(call.arguments))}")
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

    async def follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        self._console.print(f"session {session.id}", style="dim")
        with Live(console=self._console, get_renderable=lambda: self._view(session), transient=True):
            self._console.show_cursor()  # A hidden cursor would stay hidden after a kill or Ctrl-Z.
            async for event in events:
                if event.type == "text_delta" and not self._reply_complete:
                    self._text += event.text
                elif event.type not in ("progress", "transition", "operation"):
                    await trio.to_thread.run_sync(self._handle, event)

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
        status = status_lines(session.snapshot, time.time())
        width, height = self._console.size
        rows = max(1, height - len(status) - 2)
        text = printable(self._text[-rows * width :]).rstrip()
        tail = Text(text).wrap(self._console, width)[-rows:] if text else []
        return Group(*tail, *(Text(line, "cyan", no_wrap=True, overflow="ellipsis") for line in status))
