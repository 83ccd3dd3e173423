# mypy: disable-error-code="import-not-found"
"""Turns a task's MCP servers into a file for `--mcp`."""

import json
from collections.abc import Iterable, Sequence

from harbor.agents.mcp_headers import MCPHeaderEnv
from harbor.models.task.config import MCPServerConfig

from harness.llm.providers import PROVIDERS


def servers_file(servers: Sequence[MCPServerConfig], headers: MCPHeaderEnv, variables: Iterable[str]) -> str:
    """Return the text of an `mcpServers` file.

    Args:
        servers: The servers of the task and of the job.
        headers: Their headers, as Harbor has resolved them.
        variables: The names in the container's environment. A task cannot give a server variables of its
            own, so a command gets all of these but the providers' keys.
    """
    keys = {name for each in PROVIDERS.values() for name in (each.key_variable, each.token_variable)}
    env = {name: f"${{{name}:-}}" for name in variables if name not in keys}
    entries: dict[str, object] = {}
    for server in servers:
        if server.transport == "stdio":
            command = [_literal(word) for word in (server.command, *server.args)]
            entries[server.name] = {"command": command, "env": env, "cwd": "${workspaceFolder}"}
        else:
            named = headers.refs.get(server.name, {})
            entries[server.name] = {
                "type": server.transport,
                "url": _literal(server.url),
                "headers": {name: _literal(headers.env[variable]) for name, variable in named.items()},
            }
    return json.dumps({"mcpServers": entries})


def _literal(text: str) -> str:
    """The file's reader expands `${...}` once, so the `$` is written as the default of an unset variable."""
    return text.replace("${", "${HARNESS_UNSET:-$}{")
