"""`harness run` and `harness resume`."""

import sys
from typing import Any

import click

from harness.cli.drive import drive
from harness.cli.launch import Launch, prepare
from harness.cli.options import agent_options, json_option
from harness.errors import InputError
from harness.primitives.images import image
from harness.protocols import Image
from harness.session import Session, check_input_id, message_parts

MAX_PROMPT_BYTES = 16 * 2**20

_input_id = click.option("--input-id", metavar="ID", help="Sending the same id again adds nothing.")
_images = click.option("--image", "images", metavar="FILE", multiple=True, help="Send a picture too.")


@click.command()
@click.argument("prompt", default="-")
@click.option("--session", metavar="ID", help="Create or continue this session.")
@_input_id
@_images
@json_option
@agent_options
def run(prompt: str, session: str | None, **options: Any) -> int:
    """Send PROMPT, or else standard input, and work until the session rests.

    Exit codes: 0 done, 1 failed, 2 usage, 3 limit reached, 4 approval needed, 130 and 143 on a signal.
    """
    return _run(session, prompt, create=True, **options)


@click.command()
@click.argument("session", metavar="ID")
@click.argument("prompt", required=False)
@_input_id
@_images
@json_option
@agent_options
def resume(session: str, prompt: str | None, **options: Any) -> int:
    """Finish what a session left undone, and PROMPT if there is one.

    Options that are not given come from the session's log.
    """
    return _run(session, prompt, create=False, **options)


def _run(
    session_id: str | None,
    prompt: str | None,
    *,
    create: bool,
    input_id: str | None,
    images: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> int:
    # Read before the signals are taken over, so that Ctrl-C ends the wait for a prompt.
    piped = _read_input() if prompt == "-" else None
    content: list[str | Image] = []

    async def checked() -> Launch:
        text = prompt if piped is None else _decoded(piped)
        if text is not None or images:
            content.extend([text or "", *map(image, images)])
            message_parts(content)
        if input_id is not None:
            check_input_id(input_id)
        return await prepare(session_id, options, create=create)

    async def send(session: Session) -> str | None:
        return input_id if content and not await session.send(content, input_id=input_id) else None

    return drive(session_id, checked, send, as_json)


def _read_input() -> bytes:
    if sys.stdin is None:
        return b""
    if sys.stdin.isatty():
        click.echo("Type the prompt, then Ctrl-D.", err=True)
    return sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)


def _decoded(data: bytes) -> str:
    if len(data) > MAX_PROMPT_BYTES:
        raise InputError(f"the prompt is larger than {MAX_PROMPT_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not UTF-8: byte {error.start} is invalid") from error
