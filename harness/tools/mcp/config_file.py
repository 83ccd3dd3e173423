"""The `mcpServers` JSON file. It starts programs, so it is read only where a caller names it."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from harness.errors import ConfigError
from harness.primitives.files import read_bytes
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
    """The tools of every server in an `mcpServers` JSON file.

    `${NAME}` and `${NAME:-default}` are filled in from the environment. Commands start in the file's folder.
    """
    file = Path(os.path.expanduser(path)).absolute()
    try:
        config = json.loads(read_bytes(file, MAX_BYTES), object_pairs_hook=_unique)
        entries = config.get("mcpServers") if isinstance(config, dict) else None
        if not isinstance(entries, dict):
            raise ValueError('it needs an object under "mcpServers"')
        if len(entries) > MAX_SERVERS:
            raise ValueError(f"it names more than {MAX_SERVERS} servers")
        servers = [server for name, entry in entries.items() if (server := _server(name, entry, file.parent))]
    except json.JSONDecodeError as error:
        raise ConfigError(f"cannot use {path}: it is not valid JSON: {error}") from None
    except RecursionError:
        raise ConfigError(f"cannot use {path}: it nests too deep") from None
    except (OSError, ValueError, ConfigError) as error:
        raise ConfigError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from None
    return McpTools(servers, needs_approval)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r:.100} is given twice")
    return dict(pairs)


def _server(name: str, entry: object, folder: Path) -> Server | None:
    """Keys that only other programs know are passed over."""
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
    server = Server(name, **{key: _filled(given[key]) for key in known if key in given})
    # Not our own folder, which is often the workspace: `npx` and `python -m` run what they find there.
    return evolve(server, cwd=folder / (server.cwd or ""))


def _filled(value: Any) -> Any:
    match value:
        case str():
            return _VARIABLE.sub(_variable, value)
        case list():
            return [_filled(each) for each in value]
        case dict():
            return {key: _filled(each) for key, each in value.items()}
        case int():  # Ports and flags are often written bare.
            return json.dumps(value)
    return value


def _variable(found: re.Match[str]) -> str:
    kind, name, default = found.groups()
    if kind not in (None, "env"):  # Such as an editor's `${input:token}`, which must not pass for a key.
        raise ValueError(f"{found[0]!r:.100} cannot be filled in: use ${{NAME}} for an environment variable")
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"the variable {name} is not set")
    return os.environ[name]
