"""Peers are third-party programs, so they run in a network namespace that has only loopback."""

import os
import shutil
import subprocess
import sys

import click

_MARK = "HARNESS_BENCHMARK_NETWORK"
_AS_USER = "unshare --map-user=65534 --map-group=65534"
"""Only the set-up needs the namespace's root, which PostgreSQL refuses to run as."""
_SET_UP = f'ip link set lo up && {_MARK}=$(readlink /proc/self/ns/net) exec {_AS_USER} "$@"'
_ENTER = ("unshare", "--map-root-user", "--net", "sh", "-c", _SET_UP, "sh")


def keep_to_loopback() -> None:
    """Re-execute this command in such a namespace, if needed. The server and subjects inherit it."""
    if os.environ.get(_MARK) == os.readlink("/proc/self/ns/net"):
        return
    if not shutil.which("unshare"):
        raise click.ClickException("--peers needs unshare and ip, to give the peers only loopback")
    trial = subprocess.run([*_ENTER, "true"], capture_output=True, text=True, errors="replace")
    if trial.returncode:
        raise click.ClickException(f"cannot give the peers only loopback: {trial.stderr.strip()}")
    os.execvp(_ENTER[0], [*_ENTER, sys.executable, *sys.orig_argv[1:]])
