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
    if chosen := os.environ.get("HARNESS_CONFIG"):
        return Path(chosen).expanduser().absolute()
    # A relative path would let the workspace supply the configuration. The XDG specification ignores it too.
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.config"), "harness")
