"""A transcript as one page. It has no script, and its policy lets it fetch nothing."""

import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import assert_never
from xml.etree.ElementTree import Element, tostring

from attrs import astuple

from harness.cli.diffs import COLOURS, diff_of
from harness.cli.show.markup import tag
from harness.cli.show.timeline import anchor, timeline
from harness.cli.show.transcript import CallEntry, Entry, Note, Transcript, Turn, clock, duration, words
from harness.cli.terminal import describe_call
from harness.records.content import Image, Part
from harness.records.usage import Bill

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
LEGEND = {
    "user": "message",
    "model": "model",
    "completed": "completed",
    "failed": "failed",
    "canceled": "canceled",
    "running": "unfinished",
    "waiting": "not started",
    "pause": "pause, not to scale",
}
TOKENS = ("input", "cached", "written", "output", "reasoning")
"""In the order of `Usage`."""
OPEN_CHARACTERS, OPEN_LINES = 1500, 20
"""A longer result starts folded."""


def page(transcript: Transcript, images: Mapping[str, bytes]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Session {transcript.session}"),
        tag("style", (files(__package__) / "page.css").read_text("utf-8")),
    )
    unfinished = [call for call in transcript.calls.values() if call.end is None]
    entries = (
        _entry(n, entry, transcript, images) for n, entry in enumerate([*transcript.entries, *unfinished])
    )
    body = tag(
        "body",
        _header(transcript),
        tag("section", tag("div title", tag("h2", "Timeline"), _zoom()), timeline(transcript), _legend()),
        tag("section", tag("h2", "Tokens and cost"), tag("div scroller", _table(transcript))),
        tag("section", tag("h2", "Transcript"), *entries),
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", method="html")


def _header(transcript: Transcript) -> Element:
    state, usage = transcript.state, transcript.state.budget.bill.usage
    began = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(transcript.began))
    figures = {
        "at work": duration(state.budget.seconds),
        "turns": f"{state.budget.turns:,}",
        "calls": f"{len(transcript.calls):,}",
        "tokens": f"{usage.total:,}",
        "cached": f"{usage.cached / (usage.prompt or 1):.0%}",
        "cost": _dollars(state.budget.bill),
    }
    return tag(
        "header",
        tag(
            "div",
            tag("h1", transcript.session),
            tag("p", " · ".join(filter(None, (transcript.status, state.model, began)))),
        ),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())),
    )


def _zoom() -> Element:
    def choice(factor: int) -> Element:
        button = Element("input", type="radio", name="zoom", id=f"zoom-{factor}")
        button.attrib |= {"checked": ""} if factor == 1 else {}
        return tag("label", button, f"{factor}x")

    return tag("div zoom", *map(choice, (1, 4, 16)))


def _legend() -> Element:
    return tag("p legend", *(tag("span", tag(f"i key {kind}"), name) for kind, name in LEGEND.items()))


def _table(transcript: Transcript) -> Element:
    most = max((turn.bill.usage.total for turn in transcript.turns), default=0) or 1

    def figures(bill: Bill) -> Iterator[Element]:
        return (tag("td", text) for text in (*(f"{n:,}" for n in astuple(bill.usage)), _dollars(bill)))

    def row(turn: Turn) -> Element:
        counts = dict(zip(TOKENS, astuple(turn.bill.usage), strict=True))
        order = sorted(TOKENS, key=lambda kind: kind != "cached")
        return tag(
            "tr",
            tag("th", tag("a", turn.name, href=f"#{anchor(turn)}", title=turn.model)),
            tag("td stack", *(tag(f"i {kind}", style=f"width:{counts[kind] / most:.2%}") for kind in order)),
            tag("td", duration(turn.end - turn.at) if turn.end else ""),
            *figures(turn.bill),
        )

    keys = (tag("th", tag(f"i key {kind}"), kind.replace("written", "cache write")) for kind in TOKENS)
    total = tag("th", "session", title="With cache refreshes and subagents, and without a fork's parent")
    return tag(
        "table",
        tag("thead", tag("tr", tag("th"), tag("th"), tag("th", "time"), *keys, tag("th", "cost"))),
        tag("tbody", *map(row, transcript.turns)),
        tag("tfoot", tag("tr", total, tag("td"), tag("td"), *figures(transcript.state.budget.bill))),
    )


def _dollars(bill: Bill) -> str:
    unknown = bill.cost is None or (bill.unreported and not bill.usage.total)
    return "unknown" if unknown else f"${bill.dollars:.4f}"


def _entry(number: int, entry: Entry, transcript: Transcript, images: Mapping[str, bytes]) -> Element:
    def article(kind: str, at: float, name: str, *content: Element | None) -> Element:
        return tag(
            f"article {kind}", tag("time", clock(at - transcript.began)), tag("div", *content), id=name
        )

    def heading(name: str, remark: str, as_tag: str = "h3") -> Element:
        return tag(as_tag, tag("b", name), " ", tag("span", remark))

    match entry:
        case Turn():
            calls = (
                tag("div asked", tag("a", f"{c.id} {c.tool}", href=f"#{anchor(c)}"), _arguments(c))
                for c in entry.calls
            )
            said = tag("p", entry.text) if entry.text.strip() else None
            kind = "compaction" if entry.summary else "model"
            return article(kind, entry.at, anchor(entry), heading(entry.name, entry.facts), said, *calls)
        case CallEntry():
            title = heading(
                f"{entry.id} {entry.outcome}", describe_call(entry.tool, entry.arguments), "summary"
            )
            text = "\n".join(map(words, entry.result))
            short = {"open": ""} if len(text) < OPEN_CHARACTERS and text.count("\n") < OPEN_LINES else {}
            details = tag("details", title, *(_part("pre", part, images) for part in entry.result), **short)
            kind = entry.status if entry.end else "running"
            return article(kind, entry.end or transcript.now, anchor(entry), details)
        case Note():
            parts = [_part("p", part, images) for part in entry.content]
            if parts and entry.kind != "user":
                details = tag("details", heading(entry.kind, entry.remark, "summary"), *parts)
                return article(entry.kind, entry.at, f"note-{number}", details)
            return article(entry.kind, entry.at, f"note-{number}", heading(entry.kind, entry.remark), *parts)
        case _:
            assert_never(entry)


def _arguments(call: CallEntry) -> Element:
    if not (diff := diff_of(call.tool, call.arguments)):
        return tag("pre", call.whole)
    lines = (tag(f"span {COLOURS.get(line[:1], '')}", f"\n{line}") for line in diff.lines)
    return tag("pre", diff.title, *lines)


def _part(name: str, part: Part, images: Mapping[str, bytes]) -> Element:
    if isinstance(part, Image) and part.sha256 in images:
        data = b64encode(images[part.sha256]).decode()
        return tag("img", src=f"data:{part.media_type};base64,{data}", alt=words(part))
    return tag(name, words(part))
