"""`harness run` and `harness resume`."""

import sys
from contextlib import AbstractAsyncContextManager
from typing import Any

import click

from harness.cli.launch import launch
from harness.cli.options import agent_options, json_option
from harness.cli.runner import run_to_rest
from harness.errors import InputError
from harness.methods import check_input_id, message_parts
from harness.primitives.documents import document
from harness.primitives.images import image
from harness.records.content import Attachment
from harness.session import Session, send_or_resume

MAX_PROMPT_BYTES = 16 * 2**20

_input_id = click.option(
    "--input-id",
    metavar="ID",
    help="Makes the command safe to repeat: an id that the session already has is not sent again.",
)
_images = click.option(
    "--image", "images", metavar="FILE", multiple=True, help="Attach an image to the prompt. Can be repeated."
)
_files = click.option(
    "--file", "files", metavar="FILE", multiple=True, help="Attach a PDF or a text file. Can be repeated."
)


@click.command()
@click.argument("prompt", default="-")
@click.option("--session", metavar="ID", help="Create or continue this session.")
@_input_id
@_images
@_files
@json_option
@agent_options
def run(prompt: str, session: str | None, **options: Any) -> int:
    """Send PROMPT, or else standard input, to an agent, and print its answer.

    Exit codes: 0 done, 1 failed, 2 usage, 3 limit reached, 4 approval needed, 130 and 143 on a signal.
    """
    return _run(session, prompt, create=True, **options)


@click.command()
@click.argument("session", metavar="ID")
@click.argument("prompt", required=False)
@_input_id
@_images
@_files
@json_option
@agent_options
def resume(session: str, prompt: str | None, **options: Any) -> int:
    """Finish a session's unfinished work, and send PROMPT if it is given.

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
    files: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> int:
    # Read before the signals are taken over, so that Ctrl-C ends the wait for a prompt.
    piped = _read_input() if prompt == "-" else None
    content: list[str | Attachment] = []

    def checked() -> AbstractAsyncContextManager[Session]:
        text = prompt if piped is None else _decoded(piped)
        if text is not None or images or files:
            content.extend([text or "", *map(image, images), *map(document, files)])
            message_parts(content)
        check_input_id(input_id)
        return launch(session_id, options, create=create, resume=not content)

    async def send(session: Session) -> str | None:
        if not content:
            return None
        await send_or_resume(session, content, input_id)
        return input_id

    return run_to_rest(session_id, checked, send, as_json)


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
