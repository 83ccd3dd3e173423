"""The system's means of confining a command: Landlock, bubblewrap and Seatbelt."""

import glob
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TypeAlias

from harness.records.classes import frozen
from harness.sandbox.layout import Layout
from harness.sandbox.places import DEVICES, GPUS

TEST_VARIABLE = "HARNESS_TEST_SANDBOX"
"""Names the only backend to try. `none` stands for a machine that has none."""
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
"""Not `PATH`, which may name a directory that commands can write."""


@frozen
class Confinement:
    """How a supervisor starts a command in a sandbox."""

    prefix: tuple[str, ...] = ()
    """A program, with its arguments, that runs the command."""
    rules: tuple[list[bytes] | bytes | bool, ...] = ()
    """The arguments of `linux.confine`."""


Backend: TypeAlias = Callable[[Layout, Iterable[Path]], Confinement]
"""Takes a layout, and the files among the supervisors' records that must stay readable."""


def landlock(layout: Layout, shown: Iterable[Path]) -> Confinement:
    nested = layout.nested
    hides = layout.operations in nested
    return Confinement(
        rules=(
            [os.fsencode(path) for path in (*layout.writable, *_devices())],
            [os.fsencode(path) for path in layout.pinned],
            [os.fsencode(path) for path in nested],
            os.fsencode(layout.operations) * hides,
            [os.fsencode(path.relative_to(layout.operations)) for path in shown] if hides else [],
            layout.network,
            [os.fsencode(path) for path in layout.all_but_hidden()] if layout.hidden else [],
        )
    )


def bubblewrap(layout: Layout, shown: Iterable[Path]) -> Confinement:
    if not (program := shutil.which("bwrap", path=_SYSTEM_PATH)):
        raise OSError("it is not installed")
    prefix: list[object] = [program, "--ro-bind", "/", "/", "--dev", "/dev", "--cap-drop", "ALL"]
    for gpu in _gpus():
        prefix += ["--dev-bind-try", gpu, gpu]
    if os.geteuid() == 0:
        prefix += ["--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER", "--cap-add", "CAP_CHOWN"]
    covered = [path for path in layout.hidden if path.is_dir()]
    for path in covered:
        prefix += ["--tmpfs", path]
    for path in layout.readable:
        prefix += ["--ro-bind-try", path, path]
    for path in (*layout.writable, *layout.pinned):
        prefix += ["--bind-try", path, path]
    for path in layout.nested:
        prefix += ["--ro-bind", path, path]
    prefix += ["--tmpfs", layout.operations]  # A read-only mount would leave the FIFOs in it writable.
    for path in shown:
        prefix += ["--ro-bind-try", path, path]
    for path in (*covered, layout.operations):
        prefix += ["--remount-ro", path]
    # Without a namespace of its own, root could reach a hidden directory through another process in /proc.
    prefix += ["--unshare-user"] * bool(covered) + ["--unshare-net"] * (not layout.network) + ["--"]
    return Confinement(tuple(map(str, prefix)))


def seatbelt(layout: Layout, _shown: Iterable[Path]) -> Confinement:
    """Later rules win. Paths are passed as parameters, so that none is read as part of the profile."""
    shown = (*layout.writable, *layout.readable, *filter(None, [layout.records])) if layout.hidden else ()
    rules = [
        *(("(deny file-read-data (subpath (param {})))", path) for path in layout.hidden),
        *(("(allow file-read-data (subpath (param {})))", path) for path in shown),
        *(("(allow file-write* (subpath (param {})))", path) for path in layout.writable),
        *(("(deny file-write* (subpath (param {})))", path) for path in layout.nested),
        *(
            ("(deny file-write-unlink (literal (param {})))", path)
            for path in (*layout.writable, *layout.pinned)
        ),
    ]
    profile = [
        "(version 1) (allow default) (deny file-write*)",
        '(allow file-write* (regex #"^/dev/(null|zero|tty|ttys[0-9]+|ptmx|dtracehelper|fd/[0-9]+)$"))',
        *(rule.format(f'"P{number}"') for number, (rule, _) in enumerate(rules)),
    ]
    if not layout.network:
        profile.append('(deny network-outbound (remote ip "*:*"))')
        profile.append('(allow network-outbound (remote ip "localhost:*"))')
    parameters = (f"-DP{number}={path}" for number, (_, path) in enumerate(rules))
    return Confinement(("/usr/bin/sandbox-exec", "-p", "\n".join(profile), *parameters, "--"))


def candidates(hides: bool) -> tuple[Backend, ...]:
    """Return the backends that may work on this system, the best first.

    Landlock is the quicker, but it lets a command list hidden files and change their modes.
    """
    linux = (bubblewrap, landlock) if hides else (landlock, bubblewrap)
    known = {"linux": linux, "darwin": (seatbelt,)}.get(sys.platform, ())
    only = os.environ.get(TEST_VARIABLE)
    return tuple(backend for backend in known if not only or backend.__name__ == only)


@cache
def _devices() -> tuple[Path, ...]:
    return tuple(Path(path).resolve() for path in (*DEVICES, *_gpus()))


@cache
def _gpus() -> tuple[str, ...]:
    return tuple(path for pattern in GPUS for path in glob.glob(pattern))
