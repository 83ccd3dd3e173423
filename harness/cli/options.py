"""The options that several subcommands share."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import click
from attrs import fields_dict

from harness.cli.defaults import default_store
from harness.cli.sandboxing import sandbox_options
from harness.core.arguments import parse_arguments
from harness.errors import ToolError
from harness.records.settings import PRESETS, Settings
from harness.stores import open_store

F = TypeVar("F", bound=Callable[..., Any])

MAX_SCHEMA_BYTES = 2**20
SETTING_FLAGS = {
    "max_turns": (int, "N", "Stop after this many model replies in the whole session."),
    "max_cost": (float, "USD", "Stop once the session has cost this much."),
    "max_time": (float, "S", "Stop once the session has worked for this many seconds."),
    "effort": (str, "LEVEL", "Reasoning effort, such as low or high."),
    "grace": (float, "S", "Seconds that a tool result waits for the rest of its batch."),
    "heartbeat": (float, "S", "Seconds before the model is woken to check on running calls."),
    "context_window": (int, "TOKENS", "Override the model's context window."),
    "compact_at": (int, "TOKENS", "Summarise the context when it reaches this size."),
}

store_option = click.option(
    "--store",
    metavar="DIR|URL",
    envvar="HARNESS_STORE",
    callback=lambda _context, _parameter, location: open_store(location or default_store()),
    help="Where sessions are stored: a directory or a postgresql:// URL. "
    "Defaults to $HARNESS_STORE, then $HARNESS_HOME/sessions.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")


def agent_options(command: F) -> F:
    """Add the options that `launch` takes as keywords. An omitted option is `None`."""
    file = click.Path(exists=True, dir_okay=False, resolve_path=True)
    directory = click.Path(exists=True, file_okay=False, resolve_path=True)
    presets = click.Choice(list(PRESETS), case_sensitive=False)
    options = [
        _option("-m --model", "PROVIDER/NAME", "Defaults to $HARNESS_MODEL, or a model whose key is set."),
        _option("--base-url", "URL", "Send requests to this server. No API key is required."),
        _option("--body", "JSON", "Fields to merge into each request.", callback=parse_body),
        _option(
            "--flex/--no-flex", None, "Use OpenAI's flex tier: half the price, but slower.", default=None
        ),
        _option("-C --workspace", "DIR", "The directory in which commands run.", type=directory),
        _option("--instructions", "TEXT", "Instructions for the model, placed before AGENTS.md."),
        _option("--tools", "NAMES", "Tools to enable, such as Bash,Edit, or 'none'.", callback=_parse_names),
        _option("--mcp", "FILE", "Add the tools of the servers in this mcpServers file.", type=file),
        _option("--ask", "NAMES", "Tools that need approval, or 'all' or 'none'.", callback=_parse_names),
        sandbox_options("on"),
        _option("--output-schema", "FILE", "The answer's JSON Schema.", type=file, callback=_parse_schema),
        _option("--worker", "URL", "Run commands and file tools on this worker."),
        *(
            _option(f"--{name.replace('_', '-')}", metavar, text, type=kind)
            for name, (kind, metavar, text) in SETTING_FLAGS.items()
        ),
        _option("--preset", None, "Start from this preset of settings.", type=presets),
        _option("--set settings", "NAME=VALUE", "Set any setting.", multiple=True, callback=parse_settings),
        _option("--take-over", None, "Continue a program's session with only these options.", is_flag=True),
        store_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _option(names: str, metavar: str | None, text: str, **details: Any) -> Callable[[Any], Any]:
    return click.option(*names.split(), metavar=metavar, help=text, **details)


def _parse_names(_context: object, _parameter: object, text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [name for name in text.replace(",", " ").split() if name.lower() != "none"]


def parse_body(_context: object, _parameter: object, text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else dict(parse_arguments(text))
    except ToolError as error:
        raise click.BadParameter(f"{text!r:.80} is not a JSON object") from error


def _parse_schema(_context: object, _parameter: object, path: str | None) -> dict[str, Any] | None:
    if path is None:
        return None
    try:
        with open(path, "rb") as file:
            if len(data := file.read(MAX_SCHEMA_BYTES + 1)) > MAX_SCHEMA_BYTES:
                raise ValueError(f"it is larger than {MAX_SCHEMA_BYTES:,} bytes")
        if not isinstance(schema := json.loads(data), dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise click.BadParameter(f"cannot use {path}: {error}") from error
    return schema


def parse_settings(_context: object, _parameter: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Parse `NAME=VALUE` pairs into settings, as a click callback. Values are JSON or plain text."""
    settings = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        name = name.lower().replace("-", "_")
        if not equals or name not in fields_dict(Settings):
            raise click.BadParameter(
                f"{pair!r} is not NAME=VALUE for one of {', '.join(fields_dict(Settings))}"
            )
        try:
            settings[name] = json.loads(value.lower())
        except (ValueError, RecursionError):
            settings[name] = None if value.lower() == "none" and name != "effort" else value
    return settings
