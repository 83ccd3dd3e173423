"""Reads an `mcpServers` JSON file. Such a file starts programs, so it is read only when a caller names it."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from harness.errors import ConfigError
from harness.primitives import read_file_sync
from harness.protocols import Connectable, Tool
from harness.tools.mcp.server import Server
from harness.tools.mcp.tools import McpTools
from harness.tools.simple import NeedsApproval

MAX_BYTES = 4 * 2**20
MAX_SERVERS = 100

_TRANSPORTS = ("stdio", "http", "streamablehttp")
_VARIABLE = re.compile(r"\$\{(?:(\w+):)?(\w[\w-]*)(?::-([^{}]*))?\}")


def mcp_servers(
    path: str | os.PathLike[str], *, needs_approval: NeedsApproval = False
) -> Connectable[Sequence[Tool]]:
    """Use the tools of every server in an `mcpServers` JSON file.

    `${NAME}` and `${NAME:-default}` are expanded from the environment. Commands start in the file's
    directory.

    Args:
        path: The file, which is read immediately.
        needs_approval: As for `mcp`. It applies to every server.

    Returns:
        A source of tools to put in `Agent(tools=...)`. Nothing starts until it is connected.

    Raises:
        ConfigError: If the file is unreadable or invalid, a variable is not set, or the MCP SDK is not
            installed.
    """
    file = Path(os.path.expanduser(path)).absolute()
    try:
        config = json.loads(read_file_sync(file, MAX_BYTES), object_pairs_hook=_unique)
        entries = config.get("mcpServers") if isinstance(config, dict) else None
        if not isinstance(entries, dict):
            raise ValueError('it needs an object under "mcpServers"')
        if len(entries) > MAX_SERVERS:
            raise ValueError(f"it names more than {MAX_SERVERS} servers")
        servers = [server for name, entry in entries.items() if (server := _server(name, entry, file.parent))]
    except json.JSONDecodeError as error:
        raise ConfigError(f"cannot use {path}: it is not valid JSON: {error}") from None
    except RecursionError:
        raise ConfigError(f"cannot use {path}: it is nested too deeply") from None
    except (OSError, ValueError, ConfigError) as error:
        raise ConfigError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from None
    return McpTools(servers, needs_approval)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r:.100} is given twice")
    return dict(pairs)


def _server(name: str, entry: object, directory: Path) -> Server | None:
    """Parse one entry, ignoring unknown keys. Return `None` if the server is disabled."""
    if not isinstance(entry, dict):
        raise ValueError(f"the MCP server {name!r:.100} must be an object")
    given = {key: value for key, value in entry.items() if value is not None}
    if not isinstance(disabled := given.get("disabled", False), bool):
        raise ValueError(f"the MCP server {name!r:.100} needs true or false for disabled")
    if disabled:
        return None
    if re.sub("[-_]", "", str(given.get("type", "stdio")).lower()) not in _TRANSPORTS:
        raise ValueError(
            f"the MCP server {name!r:.100} has the type {given['type']!r:.40}: use stdio or http"
        )
    known = ("command", "args", "env", "cwd", "url", "headers")
    server = Server(name, **{key: _expand(given[key]) for key in known if key in given})
    # The current directory is often the workspace, and `npx` and `python -m` would run code found there.
    return evolve(server, cwd=directory / (server.cwd or ""))


def _expand(value: Any) -> Any:
    match value:
        case str():
            return _VARIABLE.sub(_variable, value)
        case list():
            return [_expand(each) for each in value]
        case dict():
            return {key: _expand(each) for key, each in value.items()}
        case int():  # Ports and flags are often written without quotes.
            return json.dumps(value)
    return value


def _variable(found: re.Match[str]) -> str:
    kind, name, default = found.groups()
    if kind not in (None, "env"):  # An editor's `${input:token}` must not be sent as if it were a key.
        raise ValueError(f"{found[0]!r:.100} cannot be expanded: use ${{NAME}} for an environment variable")
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"the variable {name} is not set")
    return os.environ[name]
