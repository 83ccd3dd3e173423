"""The option `--meta`."""

from collections.abc import Callable
from typing import Any

import click

from harness.errors import InputError
from harness.records.metadata import check_metadata


def metadata_option(text: str) -> Callable[[Any], Any]:
    """Return the decorator that adds `--meta`, as the keyword `metadata`."""
    text += " Can be repeated."
    return click.option("--meta", "metadata", metavar="NAME=VALUE", multiple=True, callback=_parse, help=text)


def _parse(_context: object, _parameter: object, pairs: tuple[str, ...]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r:.80} is not NAME=VALUE")
        if metadata.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r:.80} is given two values")
    try:
        return check_metadata(metadata)
    except InputError as error:
        raise click.BadParameter(str(error)) from error
