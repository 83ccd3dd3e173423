"""The harness's end of the one small process that forks supervisors. Everything here blocks.

Forking the harness itself would copy its memory, threads and locks; a new interpreter for each command
would take ten times as long.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

_PATIENCE = 60


def needed_by_python() -> dict[str, str]:
    """The variables without which some builds of this interpreter do not start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if name in os.environ}


class _Launcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: tuple[socket.socket, subprocess.Popen[bytes]] | None = None

    def hand_over(self, link: socket.socket) -> None:
        with self._lock:
            try:
                self._server = self._server or _start_server()
                socket.send_fds(self._server[0], [b"."], [link.fileno()])
                # macOS can lose a handle that its sender closes before it has arrived.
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

    def disown(self) -> None:
        """A forked copy of the harness starts a server of its own."""
        if self._server:
            self._server[0].close()
            self._server[1].poll()
        self._lock, self._server = threading.Lock(), None


def _start_server() -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    ours, theirs = socket.socketpair()
    ours.settimeout(_PATIENCE)
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=needed_by_python(),
            start_new_session=True,
        )


_launcher = _Launcher()
atexit.register(_launcher.close)
os.register_at_fork(after_in_child=_launcher.disown)


def launch(request: bytes) -> str:
    """Return once a new supervisor has tried for the claim or has died, with its complaint if it has one."""
    try:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(_PATIENCE)
            _launcher.hand_over(theirs)
            theirs.close()
            ours.sendall(request)
            ours.shutdown(socket.SHUT_WR)
            return ours.recv(1024).decode(errors="replace")
    except OSError as error:
        return str(error)
