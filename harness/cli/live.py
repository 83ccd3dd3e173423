"""Progress on a terminal: the reply as it streams, the running calls with their ages, and tokens so far."""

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
    lines = []
    for call in result.running[:MAX_CALLS]:
        age = "queued" if call.started_at is None else f"{max(0, now - call.started_at):.0f} s"
        lines.append(f"{call.id:>5} {age:>7}  {describe_call(call.tool, json_line(call.arguments))}")
    if len(result.running) > MAX_CALLS:
        lines.append(f"      and {len(result.running) - MAX_CALLS} more")
    return [*lines, f"{result.session_id}: turn {result.turns}, {describe_spend(result.usage, result.cost)}"]


class LiveReport(PlainReport):
    """The newest text stays in the live area, since it may be the answer, which goes to standard output."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._text = ""
        self._whole = False

    async def follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        self._console.print(f"session {session.id}", style="dim")
        with Live(console=self._console, get_renderable=lambda: self._view(session), transient=True):
            self._console.show_cursor()  # After a kill or Ctrl-Z, nobody would bring it back.
            async for event in events:
                if event.type == "text_delta" and not self._whole:
                    self._text += event.text
                elif event.type not in ("progress", "transition", "operation"):
                    await trio.to_thread.run_sync(self._take, event)

    def _take(self, event: Event) -> None:
        lines = progress_lines(event)
        if event.type == "model_response":
            self._whole = bool(self._text)
        if event.type == "text_reset" and not self._whole:
            self._text = ""
            self._console.print(one_line(event.text, 500), style="dim")
        elif self._whole and (lines or event.type in ("text_delta", "turn")):
            self._console.print(printable(self._text.strip()))
            self._text, self._whole = event.text if event.type == "text_delta" else "", False
        for line in lines:
            self._console.print(line, style="dim", no_wrap=True, overflow="ellipsis")

    def _view(self, session: Session) -> Group:
        status = status_lines(session.snapshot, time.time())
        width, height = self._console.size
        room = max(1, height - len(status) - 2)
        text = printable(self._text[-room * width :]).rstrip()
        tail = Text(text).wrap(self._console, width)[-room:] if text else []
        return Group(*tail, *(Text(line, "cyan", no_wrap=True, overflow="ellipsis") for line in status))
