"""The client of the fork server, a small process that forks supervisors. Every function here blocks.

Forking the harness itself would copy its memory, threads and locks. Starting a new interpreter for each
command would take ten times as long.
"""

import atexit
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.records.settings import Settings
from harness.sandbox.backends import Confinement
from harness.util.variables import masks_for

_LAUNCH_TIMEOUT = 60


def interpreter_env() -> dict[str, str]:
    """Return the environment variables that some builds of Python need in order to start.

    Pass them when running `sys.executable` in an otherwise empty environment.
    """
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if name in os.environ}


class _Launcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: tuple[socket.socket, subprocess.Popen[bytes]] | None = None

    def send_socket(self, link: socket.socket) -> None:
        with self._lock:
            try:
                self._server = self._server or _start_server()
                socket.send_fds(self._server[0], [b"."], [link.fileno()])
                # macOS can lose a descriptor if the sender closes it before it arrives.
                if not self._server[0].recv(1):
                    raise ConnectionError("no process could be made to supervise it")
            except OSError:
                self.close()
                raise

    def close(self) -> None:
        if self._server:
            (requests, process), self._server = self._server, None
            requests.close()
            process.kill()
            process.wait()

    def reset_after_fork(self) -> None:
        """Forget the parent's fork server, so that a forked harness starts its own."""
        if self._server:
            self._server[0].close()
            self._server[1].poll()
        self._lock, self._server = threading.Lock(), None


def _start_server() -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    ours, theirs = socket.socketpair()
    ours.settimeout(_LAUNCH_TIMEOUT)
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=interpreter_env(),
            start_new_session=True,
        )


_launcher = _Launcher()
atexit.register(_launcher.close)
os.register_at_fork(after_in_child=_launcher.reset_after_fork)


def request_for(
    directory: Path,
    argv: Sequence[str],
    workspace: Path,
    env: Mapping[str, str],
    deadline: float,
    confinement: Confinement,
    settings: Settings | None = None,
    stdin: bytes = b"",
) -> bytes:
    """Encode a request for `launch`. The deadline is on this machine's clock."""
    settings = settings or Settings()
    return marshal.dumps(
        (
            os.fsencode(directory),
            settings.max_output_bytes,
            settings.kill_grace,
            stdin,
            [(os.fsencode(secret), os.fsencode(mask)) for secret, mask in masks_for(env)],
            [os.fsencode(argument) for argument in (*confinement.prefix, *argv)],
            os.fsencode(workspace.absolute()),
            {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            confinement.rules,
            deadline,
        )
    )


def launch(request: bytes) -> None:
    """Send a request to a new supervisor, and wait until it has tried to take the claim or has died.

    Raises:
        OSError: If no supervisor could be reached, or it could not prepare the directory.
    """
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(_LAUNCH_TIMEOUT)
        _launcher.send_socket(theirs)
        theirs.close()
        ours.sendall(request)
        ours.shutdown(socket.SHUT_WR)
        if answer := ours.recv(1024):
            raise OSError(int(answer), os.strerror(int(answer)))
