"""Reads a JSON file of MCP servers. It starts programs, so it is read only when a caller names it."""

import io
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
from harness.tools.mcp.server import Server, Unsupported
from harness.tools.mcp.tools import LeaveOut, McpTools, leave_out_unsupported
from harness.tools.mcp.variables import Variables
from harness.tools.simple import NeedsApproval

MAX_BYTES = 4 * 2**20
MAX_SERVERS = 100

_TRANSPORTS = ("stdio", "http", "streamablehttp", "sse", "local", "remote")
_WRAPPERS = ("mcpServers", "servers", "mcp.servers", "mcp_servers", "context_servers", "mcp")
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url", "environment": "env", "transport": "type"}
_EDITORS = (".vscode", ".cursor", ".gemini", ".roo", ".zed")
"""A file in one of these directories belongs to the project above it."""
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def mcp_servers(
    path: str | os.PathLike[str], *, needs_approval: NeedsApproval = False
) -> Connectable[Sequence[Tool]]:
    """Use the tools of every server in a JSON file: an `mcpServers` file, an editor's or a plugin's.

    `${NAME}` and `${NAME:-default}` are expanded from the environment. Commands start in the file's
    directory. A server that needs OAuth is left out with a warning, provided that another remains.

    Args:
        path: The file, which is read immediately.
        needs_approval: As for `mcp`. It applies to every server.

    Returns:
        A source of tools to put in `Agent(tools=...)`. Nothing starts until it is connected.

    Raises:
        ConfigError: If the file is unreadable or invalid, a variable is not set, or the MCP SDK is not
            installed.
    """
    return McpTools(read_servers(path, leave_out_unsupported), needs_approval, leave_out_unsupported)


def read_servers(
    path: str | os.PathLike[str], leave_out: LeaveOut, workspace: Path | None = None
) -> list[Server]:
    """Parse a file. `workspace` is its `${workspaceFolder}`, unless the file is in an editor's directory."""
    file = Path(os.path.expanduser(path)).absolute()
    servers: list[Server] = []
    unusable = {}
    try:
        entries = _entries(config := _load(file))
        project = file.parent.parent if file.parent.name in _EDITORS else workspace or file.parent
        variables = Variables.of(file.parent, project, config.get("inputs"))
        # Elsewhere the project is avoided, since `npx` and `python -m` would run code found there.
        start = project if file.parent.name in _EDITORS and "mcpServers" not in config else file.parent
        for name, entry in entries.items():
            try:
                servers += filter(None, [_server(name, entry, variables, start)])
            except (ValueError, ConfigError) as error:
                kind = Unsupported if isinstance(error, Unsupported) else ConfigError
                unusable[name] = kind(f"cannot use {path}: {error}")
    except json.JSONDecodeError as error:
        raise ConfigError(f"cannot use {path}: it is not valid JSON: {error}") from None
    except RecursionError:
        raise ConfigError(f"cannot use {path}: it is nested too deeply") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from None
    for name, problem in unusable.items():
        if not servers:
            raise problem
        leave_out(name, problem)
    return servers


def _load(file: Path) -> Any:
    """Parse JSON with comments and trailing commas. They become spaces, so an error keeps its position."""
    data = read_file_sync(file, MAX_BYTES)
    text = data.decode(json.detect_encoding(data))
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return json.loads(text, object_pairs_hook=_unique)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r:.100} is given twice")
    return dict(pairs)


def _is_server(entry: object) -> bool:
    keys = ("command", "url", "serverUrl", "httpUrl")
    return isinstance(entry, dict) and any(isinstance(entry.get(key), str | list) for key in keys)


def _entries(config: Any) -> dict[str, Any]:
    """Find the servers under their wrappers or, as in a plugin's file, at the top."""
    entries: dict[str, Any] | None = None
    for key, value in config.items() if isinstance(config, dict) else ():
        if key in _WRAPPERS and isinstance(value, dict) and not _is_server(value):
            entries = (entries or {}) | (value.get("servers", value) if key == "mcp" else value)
    if entries is None and isinstance(config, dict) and any(map(_is_server, config.values())):
        entries = {name: entry for name, entry in config.items() if isinstance(entry, dict)}
    if entries is None:
        raise ValueError('it needs an object under "mcpServers" or "servers"')
    if len(entries) > MAX_SERVERS:
        raise ValueError(f"it names more than {MAX_SERVERS} servers")
    return entries


def _server(name: str, entry: object, variables: Variables, start: Path) -> Server | None:
    """Parse one entry, ignoring unknown keys. Return `None` if the server is disabled."""
    who = f"the MCP server {name!r:.100}"
    if not isinstance(entry, dict):
        raise ValueError(f"{who} must be an object")
    given = {key: value for key, value in entry.items() if value is not None}
    given = {
        new: given[old] for old, new in _SYNONYMS.items() if isinstance(given.get(old), str | dict)
    } | given
    for key, off in (("disabled", True), ("enabled", False)):
        if not isinstance(given.get(key, off), bool):
            raise ValueError(f"{who} needs true or false for {key}")
        if given.get(key) is off:
            return None
    if (transport := re.sub("[-_]", "", str(given.get("type", "stdio")).lower())) not in _TRANSPORTS:
        raise Unsupported(f"{who} has the type {given['type']!r:.40}: use stdio, http or sse")
    known = ("command", "args", "env", "cwd", "url", "headers", "envFile")
    try:
        fields = {key: variables.expand(given[key]) for key in known if key in given}
        if env_file := fields.pop("envFile", None):
            fields["env"] = {**_read_env(start / str(env_file)), **fields.get("env", {})}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{error}, for {who}") from None
    if isinstance(words := fields.get("command"), list) and words and "args" not in fields:
        fields["command"], *fields["args"] = words
    server = Server(name, **fields, sse=transport == "sse")
    return evolve(server, cwd=start / os.path.expanduser(server.cwd or ""))


def _read_env(path: Path) -> dict[str, str]:
    try:
        from dotenv import dotenv_values
    except ImportError:
        raise ValueError("an envFile needs trio-harness[mcp]") from None
    try:
        text = read_file_sync(path, MAX_BYTES).decode("utf-8-sig")
    except OSError as error:
        raise ValueError(f"the envFile {path} cannot be read: {error.strerror}") from None
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}
