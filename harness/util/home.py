"""Where the harness keeps its own files."""

import os
from pathlib import Path


def home() -> Path:
    """`$HARNESS_HOME`, or else the user's state directory."""
    if chosen := os.environ.get("HARNESS_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("harness")
