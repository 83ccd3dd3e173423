"""A reply's Markdown, rendered while it arrives."""

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table
from rich.text import Text

from harness.cli.terminal import printable

MAX_NESTING = 16
"""Text that lies deeper would be dropped, so such a block is shown as it was written."""
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
"""Rich's own drops whatever looks like a tag, such as the end of `List<String>`."""


class _WholeTable(TableElement):
    """Rich's own cuts a word that is wider than its column, such as a path."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _WholeTable}


def prose(text: str) -> Markdown | Text:
    """A link shows its address. A control character is spelt out, even one that an entity stood for."""
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _PARSER.parse(printable(text))
    if any(token.level > MAX_NESTING for token in markdown.parsed):
        return Text(printable(text))
    _spell_out(markdown.parsed)
    return markdown


def _spell_out(tokens: list[Token]) -> None:
    for token in tokens:
        token.content = printable(token.content)
        _spell_out(token.children or [])


def settled(text: str) -> tuple[str, str]:
    """Split `text` before its last block, which is the only one that more text can change."""
    lines = text.split("\n")
    tokens = _PARSER.parse("\n".join(lines[:-1]).replace("\r", " "))
    last = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return "\n".join(lines[:last]), "\n".join(lines[last:])


def tail(block: str, height: int, width: int) -> str:
    """Enough of a block to fill the screen. Its first lines stay, since they open a fence or a table."""
    lines = block.split("\n")
    del lines[2 : -height or None]
    return "\n".join(line[-height * width :] for line in lines)
