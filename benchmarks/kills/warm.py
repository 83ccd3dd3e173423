"""Starts a subject from a process that has imported its libraries, which otherwise take most of a run.

`serve SOCKET MODULE...` imports, and forks once for each start. `start SOCKET ADAPTER ARGUMENT...` stands for
the fork: the fork joins its process group, and Linux sends the fork SIGKILL when it dies. Nothing of the
adapter runs before the fork. This file runs in the peers' environments, with the standard library only.
"""

import fcntl
import gc
import json
import os
import signal
import socket
import sys


def start(path: str, *argv: str) -> None:
    lifeline, _held_open = os.pipe()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(path)
        order = json.dumps([argv, dict(os.environ), os.getpgrp()]).encode()
        socket.send_fds(server, [order], [0, 1, 2, lifeline])
        sys.exit(server.recv(1) != b"0")


def serve(path: str, *modules: str) -> None:
    for name in modules:
        __import__(name)
    gc.freeze()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as client:
                if not (pid := os.fork()):
                    return _become(client)
            os.waitpid(pid, 0)  # As after a cold start, the next process begins only when this one is gone.


def _become(client: socket.socket) -> None:
    import runpy

    order, (*streams, lifeline), _, _ = socket.recv_fds(client, 2**20, 4)
    sys.argv, variables, group = json.loads(order)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.setpgid(0, group)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[0] = os.path.dirname(sys.argv[0])
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Exception:
        sys.excepthook(*sys.exc_info())
    else:
        client.send(b"0")


if __name__ == "__main__":
    (serve if sys.argv[1] == "serve" else start)(*sys.argv[2:])
