"""Temporal's development server, in memory and on loopback."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

NOT_FOUND = "the program temporal is not on PATH: it comes with conda-forge's temporalio-cli"


@contextmanager
def temporal_server(program: str, *settings: str) -> Iterator[str]:
    """Start the server and yield its address. `settings` are NAME=JSON dynamic configuration values."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    serve = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    # By default the server checks online for a newer version.
    for setting in ("frontend.enableServerVersionCheck=false", *settings):
        serve += ["--dynamic-config-value", setting]
    ready = [program, "operator", "namespace", "describe", "--namespace", "default", "--address", address]
    with tempfile.TemporaryDirectory() as home, open(f"{home}/log", "w+") as log:
        env = {"HOME": home, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        with subprocess.Popen(serve, env=env, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + 120
                while subprocess.run(ready, env=env, capture_output=True).returncode:
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"Temporal did not start:\n{log.read()}")
                    time.sleep(0.1)
                yield address
            finally:
                process.kill()
