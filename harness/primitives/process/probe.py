"""Finds a sandbox that works on this machine, by making real writes in one. Every function here blocks."""

import os
import tempfile
import threading
import time
from functools import cache
from pathlib import Path

from harness.primitives.descriptors import EXHAUSTED
from harness.primitives.process.directory import DISK_FULL, OUTPUT, STATUS, notify_supervisor, read_link
from harness.primitives.process.launcher import launch, request_for
from harness.sandbox.backends import Backend, candidates
from harness.sandbox.layout import Layout

_TIMEOUT = 30
_SCRIPT = "for name in ../outside kept/record inside; do (: >$name) 2>/dev/null; done"
_READ = "(read line <../hidden/secret && : >seen) 2>/dev/null"
NO_SANDBOX = "no sandbox works here"
_lock = threading.Lock()


class NoSandbox(OSError):
    """No sandbox works. The message is a clause that says why."""


def sandbox_problem(layout: Layout) -> str:
    """Return why no sandbox can enforce `layout`, or an empty text if one can."""
    try:
        working_backend(layout)
    except NoSandbox as error:
        return str(error)
    except OSError:  # The cause may pass. Each command tries again, and does not start without a sandbox.
        pass
    return ""


def working_backend(layout: Layout) -> Backend:
    """Return a backend that has been seen to enforce a layout like this one.

    Raises:
        NoSandbox: If there is none.
        OSError: If the trial could not be made, such as on a full disk.
    """
    nested = layout.nested
    for path in nested:
        if layout.workspace.is_relative_to(path):
            raise NoSandbox(f"{NO_SANDBOX} (the workspace is not apart from the harness's records in {path})")
    for link in layout.loose_links:
        raise NoSandbox(f"{NO_SANDBOX} (a command could replace {link}, a link to the harness's own files)")
    for path in layout.unhidable:
        raise NoSandbox(f"{NO_SANDBOX} ({path} cannot be hidden, since it is inside a writable directory)")
    with _lock:
        found = _search(candidates(hides := bool(layout.hidden)), bool(nested), layout.network, hides)
    if isinstance(found, str):
        raise NoSandbox(
            f"{NO_SANDBOX} ({found}{f'; only a mount can protect {nested[0]}' if nested else ''})"
        )
    return found


@cache
def _search(backends: tuple[Backend, ...], nested: bool, network: bool, hides: bool) -> Backend | str:
    problems = []
    for backend in backends:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                _try(backend, Path(os.path.realpath(scratch)), nested, network, hides)
                return backend
            except OSError as error:
                if error.errno in (*EXHAUSTED, *DISK_FULL):
                    raise
                problems.append(f"{backend.__name__}: {' '.join(str(error).split()):.200}")
    return "; ".join(problems) or "this system has neither Landlock, bubblewrap nor Seatbelt"


def _try(backend: Backend, scratch: Path, nested: bool, network: bool, hides: bool) -> None:
    workspace = scratch / "workspace"
    (workspace / "kept").mkdir(parents=True)
    (operations := (workspace if nested else scratch) / "kept").mkdir(exist_ok=True)
    (hidden := scratch / "hidden").mkdir()
    (hidden / "secret").write_text("secret\n")
    layout = Layout(
        workspace=workspace,
        temporary=workspace,
        own=(workspace,),
        protected=(operations,),
        operations=operations,
        network=network,
        hidden=(hidden,) if hides else (),
    )
    directory, argv = operations / "probe", ["/bin/sh", "-c", f"{_READ}; {_SCRIPT}"]
    launch(request_for(directory, argv, workspace, {}, time.time() + _TIMEOUT, backend(layout, ())))
    while read_link(directory / STATUS) is None and notify_supervisor(directory, b""):
        time.sleep(0.001)
    if not (workspace / "inside").exists():
        raise OSError(
            (directory / OUTPUT).read_text(errors="replace") or "it refused a write that it must allow"
        )
    if (scratch / "outside").exists() or (operations / "record").exists():
        raise OSError("it allowed a write that it must refuse")
    if hides and (workspace / "seen").exists():
        raise OSError("it allowed a read that it must refuse")
