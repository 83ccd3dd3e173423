"""Text output for the command. Text from users, models and tools never reaches a terminal unescaped."""

import json
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from harness.errors import ConfigError, HarnessError, InputError, ToolError

if TYPE_CHECKING:
    from harness.records.usage import Usage

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape characters that would move the cursor, or restyle or reorder text. Keep newlines and tabs."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    """Return `text` as one printable line of at most `width` characters."""
    line = printable(" ".join(text[: 8 * width].split()))
    return line if len(line) <= width else f"{line[: width - 3]}..."


def complain(message: str) -> None:
    """Print an error or a warning as one line on standard error."""
    click.echo(f"harness: {one_line(message, 2000)}", err=True)


def print_answer(text: str) -> None:
    """Print the answer to standard output: escaped on a terminal, and unchanged in a pipe."""
    if text and sys.stdout and sys.stdout.isatty():
        show(printable(text))
    elif text:
        click.echo(text.encode())


def show(line: str) -> None:
    """Print a line to standard output, escaping characters that its encoding lacks."""
    if sys.stdout:
        click.echo(line.encode(sys.stdout.encoding, "backslashreplace"))


def json_line(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def exit_code(error: HarnessError) -> int:
    """Return 2 for a usage error, and 1 for any other."""
    return 2 if isinstance(error, ConfigError | InputError) else 1


def describe_call(tool: str, arguments: str, width: int = 100) -> str:
    """Describe a tool call in one line. A single string argument is shown without its name."""
    from harness.core.arguments import parse_arguments  # It loads every record, which `--help` does not need.

    with suppress(ToolError):
        values = list(parse_arguments(arguments).values())
        if len(values) == 1 and isinstance(values[0], str):
            arguments = values[0]
    return one_line(f"{tool} {arguments}", width)


def describe_spend(usage: "Usage", cost: float | None) -> str:
    """Describe token usage and cost in one line."""
    tokens = f"{usage.prompt:,} tokens in ({usage.cached:,} cached), {usage.output + usage.reasoning:,} out"
    return f"{tokens}, {'cost unknown' if cost is None else f'${cost:.4f}'}"
