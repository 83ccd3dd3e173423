"""How the command words things. Whatever a user, a model or a tool wrote reaches a terminal as text."""

import json
import re
import sys
from contextlib import suppress

import click

from harness.core.arguments import parse_arguments
from harness.errors import ConfigError, HarnessError, InputError, ToolError
from harness.records.usage import Usage

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what would move the cursor, restyle or reorder the text. Line ends and tabs stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = printable(" ".join(text[: 8 * width].split()))
    return line if len(line) <= width else f"{line[: width - 3]}..."


def complain(message: str) -> None:
    click.echo(f"harness: {one_line(message, 2000)}", err=True)


def answer(text: str) -> None:
    """A pipe gets the text as it is."""
    if text and sys.stdout and sys.stdout.isatty():
        show(printable(text))
    elif text:
        click.echo(text.encode())


def show(line: str) -> None:
    """On standard output, whose encoding may lack some of its characters."""
    if sys.stdout:
        click.echo(line.encode(sys.stdout.encoding, "backslashreplace"))


def json_line(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def exit_code(error: HarnessError) -> int:
    return 2 if isinstance(error, ConfigError | InputError) else 1


def describe_call(tool: str, arguments: str, width: int = 100) -> str:
    """A lone argument stands without its name."""
    with suppress(ToolError):
        values = list(parse_arguments(arguments).values())
        if len(values) == 1 and isinstance(values[0], str):
            arguments = values[0]
    return one_line(f"{tool} {arguments}", width)


def describe_spend(usage: Usage, cost: float | None) -> str:
    tokens = f"{usage.prompt:,} tokens in ({usage.cached:,} cached), {usage.output + usage.reasoning:,} out"
    return f"{tokens}, {'cost unknown' if cost is None else f'${cost:.4f}'}"
