"""The settings of one MCP server."""

import os
import re
from collections.abc import Mapping, Sequence

from attrs import field

from harness.errors import ConfigError
from harness.records.classes import frozen


class Unsupported(ConfigError):
    """A server needs what this client lacks, such as OAuth."""


@frozen
class Server:
    """How to reach one MCP server. Any field but the name may contain a secret, so no message quotes one."""

    name: str
    command: str | os.PathLike[str] | None = field(default=None, repr=False)
    args: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(factory=dict, repr=False)
    cwd: str | os.PathLike[str] | None = field(default=None, repr=False)
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    sse: bool = False
    """Whether `url` speaks the older HTTP+SSE transport."""

    def __attrs_post_init__(self) -> None:
        if need := self._missing_requirement():
            raise ConfigError(f"the MCP server {self.name!r:.100} needs {need}")

    def _missing_requirement(self) -> str | None:
        if not (isinstance(self.name, str) and self.name.strip()):
            return "a name"
        if bool(self.command) == bool(self.url):
            return "either a command or a url"
        if not all(isinstance(path, str | os.PathLike | None) for path in (self.command, self.cwd)):
            return "strings for command and cwd"
        if not (isinstance(self.args, list | tuple) and all(isinstance(each, str) for each in self.args)):
            return "a list of strings for args"
        if not (isinstance(self.env, Mapping) and all(isinstance(each, str) for each in self.env.values())):
            return "names and strings for env"
        if self.url and not _matches(r"(?i)https?://[^\s/]\S*", self.url):
            return "a url that starts with http:// or https://, without spaces"
        if not isinstance(self.headers, Mapping) or not all(
            _matches(r"[\w.-]+", name) and _matches(r"([!-~]([ -~]*[!-~])?)?", value)
            for name, value in self.headers.items()
        ):
            return "headers of printable ASCII, with no space at either end"
        return None


def _matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII) is not None
