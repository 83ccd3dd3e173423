"""The user's `config.toml`. Its keys are the command's long options, and each is checked as that option is.

The file is read from the user's configuration directory alone, never from a workspace.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from harness.errors import ConfigError
from harness.primitives import read_file_sync
from harness.records.settings import Settings
from harness.util.home import config_directory
from harness.util.nearest import nearest_word

MAX_BYTES = 2**20
_PER_RUN = ("workspace", "take_over")
"""As a default, each of these would change every session without a word."""


def defaults_file() -> Path:
    """Return the path of the file, which need not exist."""
    return config_directory() / "config.toml"


def default_store() -> str | None:
    """Return the file's `store`. Raises `ConfigError` if that or the file is unusable."""
    match _read().get("store"):
        case None:
            return None
        case str(location) if location.strip():
            return location if "://" in location else _path(location, config_directory())
    raise mistake("store", "it must be a directory or a URL, in quotes")


def read_defaults(command: click.Command) -> dict[str, Any]:
    """Return the file's values as `command` would parse them, by the names of its parameters.

    Raises:
        ConfigError: The file has a mistake. The message names the file, the key and the cause.
    """
    table = {key: value for key, value in _read().items() if key != "store"}
    return parse_table(table, command, str(defaults_file()), config_directory())


def parse_table(
    table: Mapping[str, Any], command: click.Command, source: str, directory: Path
) -> dict[str, Any]:
    """Parse a table of options. Errors name `source`, and relative paths start at `directory`."""
    options = {
        _plain(name): option
        for option in command.params
        for name in (*option.opts, option.name or "")
        if len(name) > 2 and option.name not in _PER_RUN
    }
    values: dict[str, Any] = {}
    for key, value in _plain_keys(table, source).items():
        if not (option := options.get(key)):
            meant = nearest_word(key, options)
            kind = "default" if source == str(defaults_file()) else "option"
            raise mistake(key, f"there is no such {kind}" + (f"; is it {meant}?" if meant else ""), source)
        try:
            parsed = option.process_value(click.Context(command), _as_typed(option, value, directory))
            _check(name := option.name or key, parsed)
        except (click.BadParameter, ConfigError, ValueError) as error:
            raise mistake(key, getattr(error, "message", str(error)), source) from None
        values[name] = parsed
    return values


def mistake(key: str, cause: str, source: str = "") -> ConfigError:
    """Make the error for a wrong value in the file."""
    return ConfigError(f"cannot use {source or defaults_file()}: {key:.100}: {cause}")


def _read() -> dict[str, Any]:
    return read_table(path) if os.path.lexists(path := defaults_file()) else {}


def read_table(path: Path) -> dict[str, Any]:
    """Read a TOML file, with its top keys spelt as long options are."""
    import tomllib

    try:
        table = tomllib.loads(read_file_sync(path, MAX_BYTES).decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot use {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"cannot use {path}: it is not UTF-8; save it as that") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"cannot use {path}: it is not valid TOML: {error}") from None
    return _plain_keys(table, str(path))


def _plain_keys(table: Mapping[str, Any], source: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        if _plain(key) in values:
            raise mistake(key, "it is given twice", source)
        values[_plain(key)] = value
    return values


def _plain(name: str) -> str:
    return name.strip().lstrip("-").lower().replace("_", "-")


def _path(text: str, directory: Path) -> str:
    """A relative path starts at the file's directory, so that it never names something in a workspace."""
    return str(directory / os.path.expanduser(text))


def _as_typed(option: click.Parameter, value: object, directory: Path) -> object:
    """Spell a TOML value as it would be typed after the option."""
    if option.name == "settings":
        if not isinstance(value, dict):
            raise ValueError("it must be a table")
        return [f"{name}={_text(each)}" for name, each in value.items()]
    if option.multiple:
        return [_one(option, each, directory) for each in (value if isinstance(value, list) else [value])]
    if isinstance(value, list) and option.metavar == "NAMES":
        return ",".join(_one(option, each, directory) for each in value)
    return _text(value) if option.metavar == "JSON" else _one(option, value, directory)


def _one(option: click.Parameter, value: object, directory: Path) -> str:
    if option.type is click.STRING or isinstance(option.type, click.Path):
        if not isinstance(value, str):
            raise ValueError("it must be text, in quotes")
        return _path(value, directory) if isinstance(option.type, click.Path) else value
    return _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _check(name: str, value: Any) -> None:
    """Make the checks that would otherwise fail later, when nobody knows where the value came from."""
    if name == "settings" or (hasattr(Settings, name) and name != "preset"):
        Settings(**(value if isinstance(value, Mapping) else {name: value}))
    elif name in ("tools", "ask"):
        from harness.tools.registry import BUILT_IN  # A listing loads no tool.

        known = {tool.lower() for tool in BUILT_IN}
        for tool in value:
            if tool.lower() not in known and not (name == "ask" and (tool.lower() == "all" or "__" in tool)):
                raise ValueError(f"there is no tool {tool!r:.100}: choose from {', '.join(BUILT_IN)}")
