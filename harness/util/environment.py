"""The environment that commands run in."""

import os

INHERITED = ("PATH", "HOME", "LANG", "TMPDIR")
"""The variables that commands inherit from the machine they run on."""


def inherited_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED if name in os.environ}
