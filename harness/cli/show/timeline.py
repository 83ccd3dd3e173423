"""Draws turns and calls as bars on one time axis."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from harness.cli.show.markup import tag
from harness.cli.show.transcript import CallEntry, Note, Transcript, Turn, clock, duration
from harness.cli.terminal import describe_call, one_line
from harness.records.content import text_of

MARKED = ("crash", "compaction", "fork", "stop")
ONE_PAUSE, ALL_PAUSES = 0.25, 0.5
"""The most room that pauses get, as a share of the time at work."""
STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
TICKS = 10


class Axis:
    """Time runs evenly, except that long pauses are squeezed: a night's rest must not flatten the work."""

    def __init__(self, transcript: Transcript) -> None:
        worked = max(
            transcript.now - transcript.began - sum(end - start for start, end in transcript.pauses), 0.1
        )
        room = worked * min(ONE_PAUSE, ALL_PAUSES / max(len(transcript.pauses), 1))
        self.squeezed = [(start, end) for start, end in transcript.pauses if end - start > room]
        self._times, self._places = [transcript.began], [0.0]
        for start, end in self.squeezed:
            place = self._places[-1] + start - self._times[-1]
            self._times += start, end
            self._places += place, place + room
        self._length = max(self._places[-1] + transcript.now - self._times[-1], 0.1)

    def percent(self, at: float) -> float:
        return 100 * _along(self._times, self._places, at) / self._length

    def span(self, start: float, end: float) -> str:
        return f"left:{self.percent(start):.3f}%;width:{self.percent(end) - self.percent(start):.3f}%"

    def ticks(self) -> list[float]:
        least = self._length / TICKS
        step = next((step for step in STEPS if step >= least), 3600 * math.ceil(least / 3600))
        places = (n * step for n in range(math.ceil(0.97 * self._length / step)))
        return [_along(self._places, self._times, place) for place in places]


def _along(xs: Sequence[float], ys: Sequence[float], x: float) -> float:
    """Between the points, a straight line; past the last, one to one."""
    i = max(bisect_right(xs, x) - 1, 0)
    slope = (ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i]) if i + 1 < len(xs) else 1
    return ys[i] + (x - xs[i]) * slope


def anchor(entry: Turn | CallEntry) -> str:
    return f"turn-{entry.id}" if isinstance(entry, Turn) else f"call-{entry.id}"


def timeline(transcript: Transcript) -> Element:
    axis = Axis(transcript)
    notes = [(n, entry) for n, entry in enumerate(transcript.entries) if isinstance(entry, Note)]
    marks = [(n, note, f"left:{axis.percent(note.at):.3f}%") for n, note in notes]
    ticks = [(clock(at - transcript.began), f"left:{axis.percent(at):.3f}%") for at in axis.ticks()]
    backdrop = tag(
        "div backdrop",
        *(tag("i grid", style=place) for _, place in ticks),
        *(tag("i pause", style=axis.span(*pause)) for pause in axis.squeezed),
        *(tag(f"i line {note.kind}", style=place) for _, note, place in marks if note.kind in MARKED),
    )
    head = tag(
        "div head",
        _row("", *(tag("span tick", label, style=place) for label, place in ticks)),
        _row("messages", *(_mark(n, note, place, axis) for n, note, place in marks if note.kind == "user")),
        _row(
            "events",
            *(_pause(axis, *pause) for pause in axis.squeezed),
            *(_mark(n, note, place, axis) for n, note, place in marks if note.kind in MARKED),
        ),
        _row("model", *(_turn(turn, transcript, axis) for turn in transcript.turns)),
    )
    rows = (
        _row(f"{call.id} {describe_call(call.tool, call.arguments)}", *_call(call, transcript, axis))
        for call in transcript.calls.values()
    )
    return tag("div scroller", tag("div chart", backdrop, head, *rows))


def _row(label: str, *bars: Element) -> Element:
    return tag("div row", tag("div label", label, title=label), tag("div track", *bars))


def _pause(axis: Axis, start: float, end: float) -> Element:
    return tag("span pause", style=axis.span(start, end), title=f"{duration(end - start)}, not to scale")


def _mark(number: int, note: Note, place: str, axis: Axis) -> Element:
    title = one_line(f"{note.kind}: {note.remark or text_of(note.content)}", 200)
    side = "late" if axis.percent(note.at) > 90 else "early"
    label = "" if note.kind == "user" else note.kind
    return tag(f"a mark {note.kind} {side}", label, href=f"#note-{number}", style=place, title=title)


def _turn(turn: Turn, transcript: Transcript, axis: Axis) -> Element:
    return tag(
        f"a bar {'failed' if turn.problem and turn.end else 'compaction' if turn.summary else 'model'}",
        str(turn.number or ""),
        href=f"#{anchor(turn)}",
        style=axis.span(turn.at, turn.end or transcript.now),
        title=one_line(f"{turn.name}: {turn.facts}", 200),
    )


def _call(call: CallEntry, transcript: Transcript, axis: Axis) -> Iterator[Element]:
    end = call.end or transcript.now
    link = {"href": f"#{anchor(call)}", "title": f"{call.id} {call.outcome}"}
    if call.start != call.asked:
        yield tag("a bar waiting", style=axis.span(call.asked, call.start or end), **link)
    if call.start is not None:
        kind = call.status if call.end else "running"
        yield tag(f"a bar {kind}", tag("span", call.outcome), style=axis.span(call.start, end), **link)
