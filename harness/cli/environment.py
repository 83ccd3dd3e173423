"""The environment that the command passes on."""

import os

from harness.llm.catalogue import KEY_VARIABLES

SECRET_VARIABLES = KEY_VARIABLES | {"HARNESS_WORKER_TOKEN", "HARNESS_STORE", "PGPASSWORD"}


def command_environment() -> dict[str, str]:
    """Return the environment for the agent's commands: this process's, without the harness's secrets."""
    return {name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES}
