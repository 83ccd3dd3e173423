"""Standard input, as the prompt or beside it.

A slow producer cannot be told from a pipe that was merely inherited, and will never send. So the command
waits a little for the first byte, and then starts without it and goes on listening.
"""

import os
import select
import sys

import click
import trio
from attrs import define

from harness.cli.terminal import complain
from harness.core import prompts
from harness.errors import InputError
from harness.session import Session

MAX_BYTES = 16 * 2**20
FIRST_BYTE_TIMEOUT = 5.0


def read_prompt() -> bytes:
    """Wait for the whole of standard input."""
    if sys.stdin is None:
        return b""
    if sys.stdin.isatty():
        click.echo("Type the prompt, then Ctrl-D.", err=True)
    return sys.stdin.buffer.read(MAX_BYTES + 1)


def as_prompt(data: bytes) -> str:
    """Decode a prompt. Raises `InputError` if it is too large or is not UTF-8."""
    try:
        return _decoded(data, "strict")
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not UTF-8: byte {error.start} is invalid") from error


def as_document(data: bytes) -> str:
    """Mark piped text as data. A diff or a log may quote files in any encoding, so stray bytes pass."""
    text = _decoded(data, "replace")
    if "\0" in text:
        raise InputError("standard input is not UTF-8 text: attach other files with --file or --image")
    return prompts.text_file("standard input", text.rstrip("\n")) if text.strip() else ""


def _decoded(data: bytes, errors: str) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(f"standard input is larger than {MAX_BYTES:,} bytes")
    return data.decode("utf-8-sig", errors).replace("\r\n", "\n")


def read_beside_prompt(timeout: float) -> "bytes | LateInput":
    """Read standard input to its end, unless it is a terminal or sends nothing for `timeout` seconds."""
    try:
        if not timeout or sys.stdin is None or os.isatty(descriptor := sys.stdin.fileno()):
            return b""
        if not select.select([descriptor], [], [], min(timeout, 1e8))[0]:
            complain(
                f"starting without standard input, which sent nothing in {timeout:g} s (see --stdin-wait)"
            )
            return LateInput(descriptor)
        data, told = bytearray(), False
        while len(data) <= MAX_BYTES:
            if not select.select([descriptor], [], [], None if told else 2)[0]:
                told = True
                click.echo("waiting for the end of standard input", err=True)
            elif chunk := os.read(descriptor, 2**20):
                data += chunk
            else:
                break
    except (OSError, ValueError):  # It is closed, or open only for writing, as under `nohup`.
        return b""
    return bytes(data)


@define
class LateInput:
    """Standard input that had sent nothing when the session started."""

    descriptor: int

    async def forward(self, session: Session) -> None:
        """Send the input as a further message once it ends. If cancelled before that, say so."""
        data = bytearray()
        try:
            while len(data) <= MAX_BYTES:
                await trio.lowlevel.wait_readable(self.descriptor)
                if not (chunk := os.read(self.descriptor, 2**20)):
                    break
                data += chunk
            if text := as_document(bytes(data)):
                with trio.CancelScope(shield=True):
                    await session.send(text)
        except (InputError, OSError) as error:
            complain(f"standard input was not sent: {error}")
        except trio.Cancelled:
            complain("standard input had not ended, so the model saw none of it")
            raise
