"""A transcript for a terminal. Only headings start at the margin, so no text can pass for one."""

import time
from collections.abc import Iterator
from typing import assert_never

from click import style

from harness.cli import diffs
from harness.cli.show.transcript import CallEntry, Entry, Note, Transcript, Turn, duration, words
from harness.cli.terminal import describe_call, describe_spend, one_line, printable

MAX_LINES, MAX_COLUMNS = 12, 400
"""The limits for showing a call's arguments or result."""
MARGIN = " " * 10
COLOURS = {"user": "yellow", "completed": "green", "compaction": "magenta"}
ALARMING = ("crash", "failed", "parked", "refused", "limit_reached")


def transcript_lines(transcript: Transcript, *, full: bool) -> Iterator[str]:
    day = _day(transcript.began)
    yield f"{style(f'session {transcript.session}', bold=True)}, begun {day}"
    for entry in transcript.entries:
        if day != (day := _day(entry.at)):
            yield f"\n{style(day, bold=True)}"
        yield "\n".join(["", *_entry(entry, full)])
    yield ""
    for call in transcript.calls.values():
        if call.end is None:
            yield f"{call.status}: {call.id} {describe_call(call.tool, call.arguments)}"
    state = transcript.state
    turns = f"{state.budget.turns} turn{'s' * (state.budget.turns != 1)} in {duration(state.budget.seconds)}"
    yield style(
        f"{transcript.status}: {turns}, {describe_spend(state.budget.bill.usage, state.budget.bill.cost)}",
        bold=True,
    )


def _day(at: float) -> str:
    return time.strftime("%Y-%m-%d (%Z)", time.localtime(at))


def _entry(entry: Entry, full: bool) -> Iterator[str]:
    def heading(name: str, remark: str, colour: str | None) -> str:
        when = time.strftime("%H:%M:%S", time.localtime(entry.at))
        parts = when, style(name, fg=colour, bold=True), one_line(remark, 2000)
        return "  ".join(filter(None, parts))

    match entry:
        case Turn():
            yield heading(entry.name, entry.facts, "cyan" if not entry.problem else "red")
            yield from _body(entry.text, full or not entry.summary)
            for call in entry.calls:
                first, *rest = _lines(call.whole, full) or [""]
                if diff := diffs.diff_of(call.tool, call.arguments):
                    changes = _lines("\n".join(diff.lines), full)
                    first, rest = diff.title, [style(line, diffs.COLOURS.get(line[:1])) for line in changes]
                yield f"{MARGIN}{style(f'> {call.id} {one_line(call.tool)}', bold=True)} {first}".rstrip()
                yield from (f"{MARGIN}    {line}" for line in rest)
        case CallEntry():
            remark = describe_call(entry.tool, entry.arguments, 60)
            yield heading(f"{entry.id} {entry.outcome}", remark, _colour(entry.status))
            yield from _body("\n".join(map(words, entry.result)), full, "| ")
        case Note():
            yield heading(entry.kind, entry.remark, _colour(entry.kind))
            if full or entry.kind != "setup":
                yield from _body("\n".join(map(words, entry.content)), full or entry.kind == "user")
        case _:
            assert_never(entry)


def _colour(kind: str) -> str | None:
    return "red" if kind in ALARMING else COLOURS.get(kind)


def _body(text: str, full: bool, rule: str = "") -> Iterator[str]:
    return (f"{MARGIN}{rule}{line}".rstrip() for line in _lines(text, full))


def _lines(text: str, full: bool) -> list[str]:
    lines = printable(text).strip("\n").splitlines()
    if full:
        return lines
    if len(lines) > MAX_LINES + 1:
        half = MAX_LINES // 2
        lines[half:-half] = [f"[{len(lines) - MAX_LINES:,} more lines: see --full]"]
    return [
        line if len(line) <= MAX_COLUMNS else f"{line[:MAX_COLUMNS]} [more: see --full]" for line in lines
    ]
