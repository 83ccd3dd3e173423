"""Renders a reply's Markdown while it streams."""

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table
from rich.text import Text

from harness.cli.terminal import printable

MAX_NESTING = 16
"""The parser drops deeply nested text, so a block nested deeper than this is shown as plain text."""
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
"""Rich's default parser drops anything that looks like a tag, such as the end of `List<String>`."""


def _literal_underscores(state: StateInline, silent: bool) -> bool:
    """Models mark emphasis with asterisks. Their underscores belong to names, such as `__init__.py`."""
    if state.src[state.pos] != "_":
        return False
    if not silent:
        state.pending += "_"
    state.pos += 1
    return True


_PARSER.inline.ruler.before("emphasis", "underscores", _literal_underscores)


class _FoldingTable(TableElement):
    """Wraps a word that is wider than its column, such as a path. Rich's default truncates it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _FoldingTable}


def prose(text: str) -> Markdown | Text:
    """Render Markdown, showing link addresses and escaping control characters, even from entities."""
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _PARSER.parse(printable(text))
    if any(token.level > MAX_NESTING for token in markdown.parsed):
        return Text(printable(text))
    _escape_controls(markdown.parsed)
    return markdown


def _escape_controls(tokens: list[Token]) -> None:
    for token in tokens:
        token.content = printable(token.content)
        _escape_controls(token.children or [])


def settled(text: str) -> tuple[str, str]:
    """Split `text` before its last block, which is the only one that more text can change."""
    lines = text.split("\n")
    tokens = _PARSER.parse("\n".join(lines[:-1]).replace("\r", " "))
    last = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return "\n".join(lines[:last]), "\n".join(lines[last:])


def tail(block: str, height: int, width: int) -> str:
    """Return enough of a block's end to fill the screen, and the first lines that open a fence or table."""
    lines = block.split("\n")
    del lines[2 : -height or None]
    return "\n".join(line[-height * width :] for line in lines)
