"""Asks for approvals on the terminal, for `run`, `resume` and `approve`."""

import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio
from rich.console import Console

from harness.cli.asking import kind_of, question
from harness.errors import InputError
from harness.session import Session

_STDIN = 0
_CTRL_D = b"\x04"


def someone_can_answer() -> bool:
    """Whether standard input is a terminal, of which this process is the foreground job."""
    with suppress(OSError):
        return sys.stdin is not None and os.tcgetpgrp(_STDIN) == os.getpgrp()
    return False


class Asker:
    """Asks about one call at a time, and remembers the answers "always"."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._always: set[str] = set()

    async def decide(self, session: Session) -> bool:
        """Decide the calls that wait. Return `False` if the user leaves one waiting."""
        config = session.runtime.config
        files = None if "worker" in (config.launch or {}) else config.workspace
        for call in session.snapshot.approvals:
            kind, key, by = kind_of(call, files), b"y", "always"
            if kind not in self._always:
                for line in question(call, files):
                    self._console.print(line)
                key, by = await self._key(f"Allow {call.id}? y yes, n no, a always, q decide later"), ""
            if key == b"q":
                return False
            if key == b"a":
                self._always.add(kind)
            reason = await self._reason() if key == b"n" else ""
            with suppress(InputError):  # Another process has decided it meanwhile.
                await (session.deny(call.id, reason) if key == b"n" else session.approve(call.id, by=by))
        return True

    async def _key(self, prompt: str) -> bytes:
        with _single_keys():
            self._console.print(prompt, style="bold yellow")
            # A paste or an arrow key comes as several bytes, and answers nothing.
            while (key := (await _read()).lower().strip(b"\n")) not in (b"y", b"n", b"a", b"q", _CTRL_D):
                pass
        return b"q" if key == _CTRL_D else key

    async def _reason(self) -> str:
        self._console.print("Reason, which the model reads (may be empty): ", end="")
        return (await _read()).strip(_CTRL_D).decode(errors="replace").strip()


async def _read() -> bytes:
    await trio.lowlevel.wait_readable(_STDIN)
    with suppress(OSError):  # The terminal is gone.
        return os.read(_STDIN, 4096) or _CTRL_D
    return _CTRL_D


@contextmanager
def _single_keys() -> Iterator[None]:
    """Entering discards what was typed before the question."""
    before = termios.tcgetattr(_STDIN)
    tty.setcbreak(_STDIN, termios.TCSAFLUSH)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)
