"""Renders events for the screen: permanent lines that scroll, and a live area that is redrawn.

The session's thread only appends to a queue. The screen's thread renders the queue at its own pace.
"""

import io
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.text import Text

from harness.cli.asking import coloured, question
from harness.cli.chat.prose import prose, settled, tail
from harness.cli.diffs import diff_of
from harness.cli.live import status_lines
from harness.cli.show.transcript import note_on, words
from harness.cli.terminal import describe_call, one_line, printable
from harness.core.results import PendingCall, Result
from harness.records.content import ToolCall
from harness.records.events import Event
from harness.records.inputs import Compact, HardStop, Input, Message
from harness.records.log import Closed, Halt, ModelResponse, ToolCallStatus, Turn

RESULT_LINES, DIFF_LINES = 4, 40
SHOWN_NOTES = ("server", "crash", "compaction", "repair", "fork", "notice", "approved", "waiting")
ADVICE = {
    "failed": "Your message is saved. Send another to retry, or switch with /model.",
    "parked": "The session is parked, and its commands run on. Send a message to try again.",
    "limit_reached": "To continue, exit and restart with a higher limit.",
}


class View:
    """The chat's display state. Set the three functions before calling `take` or `live`."""

    snapshot: Callable[[], Result]
    fullness: Callable[[], str]
    allowed: Callable[[PendingCall], bool]
    """Whether a call will be approved without a question."""

    def __init__(self) -> None:
        self.model = ""
        self.files: Path | None = None
        """The workspace, if it is on this machine."""
        self.outputs: dict[str, str] = {}
        """The latest output of each running call."""
        self.asked: str | None = None
        """The call that the last question on the screen is about, while it waits."""
        self._queue: deque[Event | Text] = deque()
        self._draft: list[str] = []
        """The part of the reply that is not printed yet."""
        self._streamed = False
        self._activity = ""
        self._stop_shown = False
        """A stopped session closes as `stopped` again whenever it is opened, as by `/undo`."""
        self._calls: dict[str, ToolCall] = {}
        self._shown_approvals: set[tuple[str, str]] = set()

    def show(self, event: Event) -> None:
        """Queue an event for display."""
        self._queue.append(event)

    def tell(self, text: str, style: str = "dim") -> None:
        """Queue a message from the chat itself."""
        self._queue.append(Text(printable(text), style))

    def take(self, width: int) -> str:
        """Drain the queue, and return the new permanent lines as terminal output."""
        parts: list[RenderableType] = []
        waiting = self.snapshot()
        if queued := len(self._queue):
            for entry in (self._queue.popleft() for _ in range(queued)):
                parts += [entry] if isinstance(entry, Text) else self._render(entry)
            done, rest = settled("".join(self._draft))
            self._draft = [rest]
            parts += _paragraphs(done)
        call = next((call for call in waiting.approvals if not self.allowed(call)), None)
        if call and (waiting.session_id, call.id) not in self._shown_approvals:
            self._shown_approvals.add((waiting.session_id, call.id))
            parts += question(call, self.files)
        self.asked = call.id if call else None
        return _ansi(parts, width)

    def live(self, width: int, height: int) -> str:
        """Render the live area: the end of the streaming reply, the running calls and the totals."""
        now = self.snapshot()
        *calls, totals = status_lines(now, time.time(), self.outputs)
        lines = [Text(line, "cyan") for line in calls]
        if self.asked:
            more = f" ({len(now.approvals) - 1} more after it)" * (len(now.approvals) > 1)
            lines.append(Text(f"Allow {self.asked}? y yes, n no, a always{more}", "bold yellow"))
        if now.status == "working":
            lines.append(Text(f"{self._activity or 'waiting for calls'}; Ctrl-C interrupts", "dim"))
        lines.append(Text(f"{self.fullness()}{totals.partition(': ')[2]}, {one_line(self.model)}", "reverse"))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        rows = max(1, height - len(lines) - 3)
        draft = _ansi(list(_paragraphs(tail("".join(self._draft), rows, width))), width).splitlines(True)
        return "".join(draft[-rows:]) + _ansi([*lines], width)

    def _render(self, event: Event) -> Iterator[RenderableType]:
        match event.record:
            case None if event.type == "text_delta":
                self._draft.append(event.text)
                self._streamed = True
            case None if event.type == "text_reset":
                prefix = "that reply is void: " if self._streamed else ""
                yield from self._end_draft()
                yield Text(prefix + one_line(event.text, 300), "yellow")
            case Turn(summarise=summary):
                self._activity = "summarising" if summary else "the model is working"
            case ModelResponse() as reply:
                if not self._streamed and self._activity != "summarising":
                    self._draft = [event.text]
                yield from self._end_draft()
                self._activity = ""
                if reply.stop == "refusal":
                    yield Text("the model refused", "yellow")
                for call in (part for part in reply.content if isinstance(part, ToolCall)):
                    self._calls[call.id] = call
                    yield _line(f"  > {call.id} {_describe(call, 300)}", "cyan")
            case ToolCallStatus(final=True) as result:
                yield from self._result(result)
            case Input(payload=Message(content=content)):
                yield Text(printable("\n> " + "\n".join(map(words, content)) + "\n"), "bold")
            case Input(payload=Compact()):
                yield Text("summary requested", "dim")
            case Halt(status=status, message=message, outage=outage):
                yield Text(f"{one_line(message, 2000)}\n{ADVICE['parked' if outage else status]}", "red")
            case Input(payload=HardStop()):
                self._stop_shown = False
            case Closed(reason="stopped") if not self._stop_shown:
                self._stop_shown = True
                yield Text("interrupted", "yellow")
            case record if record and (note := note_on(record, event.at)) and note.kind in SHOWN_NOTES:
                yield Text(one_line(f"{note.kind}: {note.remark}", 300), "dim")

    def _end_draft(self) -> Iterator[RenderableType]:
        yield from _paragraphs("".join(self._draft))
        self._draft, self._streamed = [], False

    def _result(self, result: ToolCallStatus) -> Iterator[Text]:
        call = self._calls.pop(result.call, None)
        what = f": {_describe(call, 100)}" if call else ""
        yield _line(
            f"  < {result.call} {result.status}{what}", "green" if result.status == "completed" else "red"
        )
        seen = (self.snapshot().session_id, result.call) in self._shown_approvals
        if (
            call
            and result.status == "completed"
            and not seen
            and (diff := diff_of(call.name, call.arguments))
        ):
            yield from coloured([line[:1000] for line in diff.lines[:DIFF_LINES]])
            if len(diff.lines) > DIFF_LINES:
                yield _line(f"    [{len(diff.lines) - DIFF_LINES:,} more lines]", "dim")
        lines = printable("\n".join(map(words, result.content))).strip("\n").splitlines()
        if len(lines) > RESULT_LINES + 1:
            lines[:-RESULT_LINES] = [f"[{len(lines) - RESULT_LINES:,} more lines]"]
        yield from (_line(f"    | {line[:1000]}", "dim") for line in lines)


def _describe(call: ToolCall, width: int) -> str:
    if diff := diff_of(call.name, call.arguments):
        return one_line(f"{call.name} {diff.title}", width)
    return describe_call(call.name, call.arguments, width)


def _line(text: str, style: str) -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _paragraphs(text: str) -> Iterator[RenderableType]:
    if text.strip():
        yield prose(text)
        yield Text()


def _ansi(parts: list[RenderableType], width: int) -> str:
    if not parts:
        return ""
    output = io.StringIO()
    console = Console(file=output, width=width, height=1, force_terminal=True, color_system="standard")
    console.print(Group(*parts))
    return "\n".join(line.rstrip(" ") for line in output.getvalue().split("\n"))
