"""Expands the `${...}` in a file of MCP servers, as editors and plugins write it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.records.classes import frozen

_VARIABLE = re.compile(r"\$\{(?:(\w+):(?!-))?(\w[\w. -]*|/)(?::-([^{}]*))?\}")


@frozen
class Variables:
    """The values that one file can name."""

    known: Mapping[str, str]
    inputs: Mapping[str, str]
    """The defaults of the values that an editor would ask for."""

    @classmethod
    def of(cls, directory: Path, project: Path, inputs: object) -> "Variables":
        """Collect the values for a file in `directory` that belongs to `project`."""
        known = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(project)),
            **dict.fromkeys(("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath"), str(directory)),
            **dict.fromkeys(("pathSeparator", "/"), "/"),
            "workspaceFolderBasename": project.name,
            "userHome": os.path.expanduser("~"),
        }
        listed = [each for each in inputs if isinstance(each, dict)] if isinstance(inputs, list) else []
        return cls(known, {str(each.get("id")): str(each["default"]) for each in listed if "default" in each})

    def expand(self, value: Any) -> Any:
        """Expand every text in `value`. Raises `ValueError` if a variable has no value."""
        match value:
            case str():
                return _VARIABLE.sub(self._value, value)
            case list():
                return [self.expand(each) for each in value]
            case dict():
                return {key: self.expand(each) for key, each in value.items() if each is not None}
            case int():  # Ports and flags are often written without quotes.
                return json.dumps(value)
        return value

    def _value(self, found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        if kind == "input":  # Under a prefix, so that a file's `token` cannot pick up another's secret.
            variable = "MCP_INPUT_" + re.sub(r"\W", "_", name).upper()
            if (value := os.environ.get(variable, self.inputs.get(name))) is None:
                raise ValueError(f"{found[0]!r:.100} cannot be expanded: set the variable {variable}")
            return value
        if kind not in (None, "env"):
            raise ValueError(
                f"{found[0]!r:.100} cannot be expanded: use ${{NAME}} for an environment variable"
            )
        value = os.environ.get(name, None if kind else self.known.get(name))
        if default is not None:
            return value or default
        if value is None:
            raise ValueError(f"the variable {name} is not set")
        return value
