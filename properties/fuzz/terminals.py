"""A command's output on its way to the model, and any text on its way to a terminal."""

import io
import unicodedata

from rich.console import Console

from harness.cli.chat.prose import prose, settled
from harness.cli.terminal import describe_call, one_line, printable
from harness.primitives.process.masking import Masker
from harness.primitives.process.output import clean
from properties.fuzz.draw import Draw

ESCAPES = (
    b"\x1b",
    b"\x1b[",
    b"\x1b]",
    b"\x1b\\",
    b"\x1b[31m",
    b"\x1b[G",
    b"\a",
    b"\b",
    b"\r",
    b"\n",
    b"\xc2\x9b",
)
MARKDOWN = (
    *(
        "```",
        "`",
        "*",
        "_",
        "# ",
        "> ",
        "- ",
        "1. ",
        "| a ",
        "|\n",
        "|---",
        "\n\n",
        "    ",
        "a",
        "<",
        ">",
        "\\",
    ),
    *("[", "](", ")", "![", "]: ", '"', "&#27;", "&#x202e;", "&#13;", "%1B", "http://a/", "[/b]"),
)
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


def _controls(text: str) -> set[str]:
    return {each for each in text if unicodedata.category(each) in ("Cc", "Cs")} - {"\n", "\t"}


def _check_safe(text: str) -> None:
    assert not _controls(text)
    assert not any(unicodedata.bidirectional(each) in _REORDERING for each in text)


def command_output(draw: Draw) -> None:
    """No escape gets through, lines keep their numbers, and plain lines are left as they are."""
    data = draw.bytes([*ESCAPES, b"word", b" ", b"\n", "é".encode()])
    text = clean(data)
    assert _controls(text) <= {"\v", "\f"}
    if "[binary data]" not in text:
        for raw, shown in zip(data.decode(errors="replace").split("\n"), text.split("\n"), strict=True):
            assert shown == raw or _controls(raw)


def masked_output(draw: Draw) -> None:
    """However output is cut, each secret is replaced as it would be in the whole."""
    secrets = [draw.bytes([b"a", b"b", b"ab"], 5) or b"aab" for _ in range(1 + draw.below(3))]
    expected = data = draw.bytes([b"a", b"b", *secrets, *(secret[:-1] for secret in secrets)], 12)
    for secret in secrets:
        expected = expected.replace(secret, b"[masked]")
    masker = Masker([(secret, b"[masked]") for secret in secrets])
    assert b"".join(map(masker.feed, draw.pieces(data))) + masker.finish(cut_short=False) == expected


def terminal_text(draw: Draw) -> None:
    """Nothing that moves the cursor or reorders text gets out, and ordinary text is kept."""
    text, width = draw.text(['{"a": "', '"}', "\\u001b", "\\ud800", "word"]), 4 + draw.below(100)
    _check_safe(printable(text))
    assert printable(text) == text or not text.isprintable()
    for line in (one_line(text, width), describe_call("Bash", text, width)):
        _check_safe(line)
        assert len(line) <= width and len(line.splitlines()) <= 1


def markdown(draw: Draw) -> None:
    """Rendering lets no control character out, and splitting a reply loses nothing."""
    text = draw.text(MARKDOWN)
    Console(file=(screen := io.StringIO()), width=20 + draw.below(60), color_system=None).print(prose(text))
    _check_safe(screen.getvalue())
    done, rest = settled(text)
    assert text in (rest, f"{done}\n{rest}")


TARGETS = command_output, masked_output, terminal_text, markdown
