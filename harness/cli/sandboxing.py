"""The sandbox's options, which `run`, `resume`, `chat` and `worker` share."""

import os
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeVar

import click

from harness.errors import ConfigError
from harness.records.sandbox import Sandbox

F = TypeVar("F", bound=Callable[..., Any])

VARIABLE = "HARNESS_SANDBOX"
SANDBOX_OPTIONS = ("sandbox", "network", "writable")
_SWITCH = click.Choice(["on", "off"], case_sensitive=False)


def sandbox_options(default: str) -> Callable[[F], F]:
    """Make a decorator that adds the options. An omitted one is `None`."""
    options = [
        click.option(
            "--sandbox", type=_SWITCH, help=f"Confine commands and file tools. Defaults to {default}."
        ),
        click.option(
            "--network", type=_SWITCH, help="Let confined commands use the network. Defaults to on."
        ),
        click.option(
            "--writable",
            metavar="DIR",
            multiple=True,
            type=click.Path(),
            callback=_directories,
            help="Let the sandbox write in this directory too. Can be repeated.",
        ),
    ]
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def default_sandbox() -> str:
    """Return `on` or `off`, for a session that has not chosen."""
    if (value := os.environ.get(VARIABLE, "").strip().lower() or "on") not in _SWITCH.choices:
        raise ConfigError(f"{VARIABLE} must be on or off, not {value!r:.80}")
    return value


def sandbox_from(options: Mapping[str, Any]) -> Sandbox | None:
    """Return the sandbox that the options describe."""
    network = options.get("network") != "off"
    if options.get("sandbox") == "on":
        return Sandbox(writable=options.get("writable") or (), network=network)
    if not network:
        raise ConfigError("only the sandbox can turn the network off: give --sandbox on, or --network on")
    return None


def _directories(_context: object, _parameter: object, paths: tuple[str, ...]) -> list[str] | None:
    if not all(map(str.strip, paths)):
        raise click.BadParameter("it needs a directory")
    return [os.path.abspath(os.path.expanduser(path)) for path in paths] or None
