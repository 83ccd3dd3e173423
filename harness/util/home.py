"""Where the harness keeps its own files."""

import os
from pathlib import Path


def home() -> Path:
    """`$HARNESS_HOME`, or else the user's state directory."""
    if chosen := os.environ.get("HARNESS_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("harness")


def config_directory() -> Path:
    """`$HARNESS_CONFIG`, or else the user's configuration directory."""
    return config_directories()[0]


def config_directories() -> list[Path]:
    """The configuration directory, then those that a shell without the same variables would use."""
    found = [Path(os.path.expanduser("~/.config"), "harness")]
    # A relative path would let the workspace supply the configuration. The XDG specification ignores it too.
    if os.path.isabs(base := os.environ.get("XDG_CONFIG_HOME", "")):
        found.insert(0, Path(base, "harness"))
    if chosen := os.environ.get("HARNESS_CONFIG"):
        found.insert(0, Path(chosen).expanduser().absolute())
    return found
