"""Checks of a program's arguments. Each returns its argument, or raises `ConfigError`."""

import math
import re
from typing import TypeVar

from harness.errors import ConfigError

T = TypeVar("T")


def check_tool_name(name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
        raise ConfigError(f"{name!r:.100} cannot name a tool: give name= up to 64 letters, digits, _ and -")
    return name


def check_seconds(name: str, seconds: float) -> float:
    if type(seconds) not in (int, float) or not 0 <= seconds <= math.inf:
        raise ConfigError(f"{name} must be a number of seconds, not {seconds!r}")
    return seconds


def check_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
        raise ConfigError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return timeout


def check_part(name: str, part: T, *methods: str) -> T:
    """`part` must have one of `methods`. The message names only its type, since a URL may hold a password."""
    if isinstance(part, type):
        raise ConfigError(f"{name} must be an instance, not the class {part.__name__}")
    if not any(hasattr(part, method) for method in methods):
        raise ConfigError(f"{name} must be an object with {methods[0]}(), not a {type(part).__name__}")
    return part


def check_position(after: int) -> int:
    if type(after) is not int or after < 0:
        raise ConfigError(f"after must be a record's seq, or 0, not {after!r:.80}")
    return after
