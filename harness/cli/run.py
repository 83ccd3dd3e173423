"""`harness run` and `harness resume`."""

from contextlib import AbstractAsyncContextManager
from typing import Any

import click

from harness.cli import piped
from harness.cli.finding import chosen_session, continue_option, short_id
from harness.cli.launch import launch
from harness.cli.metadata import metadata_option
from harness.cli.options import agent_options, json_option
from harness.cli.runner import run_to_rest
from harness.methods import check_input_id, message_parts
from harness.primitives.documents import document
from harness.primitives.images import image
from harness.records.content import Attachment
from harness.session import Session, send_or_resume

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
_stdin_wait = click.option(
    "--stdin-wait",
    type=click.FloatRange(0),
    default=piped.FIRST_BYTE_TIMEOUT,
    metavar="S",
    help="Seconds to wait for piped input to begin, beside a prompt. 0 ignores it, and inf has no limit.",
)


@click.command()
@click.argument("prompt", default="-")
@click.option("--session", metavar="ID", help="Create or continue this session.")
@continue_option
@_input_id
@_images
@_files
@_stdin_wait
@metadata_option("Create the session with this metadata.")
@json_option
@agent_options
def run(prompt: str, session: str | None, latest: bool, **options: Any) -> int:
    """Send PROMPT and any piped input to an agent, and print its answer.

    Exit codes: 0 done, 1 failed, 2 usage, 3 limit reached, 4 approval needed, 130 and 143 on a signal.
    """
    return _run(chosen_session(session, latest, options), prompt, create=True, **options)


@click.command()
@click.argument("session", metavar="ID")
@click.argument("prompt", required=False)
@_input_id
@_images
@_files
@_stdin_wait
@json_option
@agent_options
@short_id("session")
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
    stdin_wait: float,
    as_json: bool,
    **options: Any,
) -> int:
    # Read before the signals are taken over, so that Ctrl-C ends the wait for a prompt.
    data = (
        piped.read_prompt() if prompt == "-" else piped.read_beside_prompt(stdin_wait * (prompt is not None))
    )
    early, late = (data, None) if isinstance(data, bytes) else (b"", data.forward)
    content: list[str | Attachment] = []

    def checked() -> AbstractAsyncContextManager[Session]:
        text = piped.as_prompt(early) if prompt == "-" else prompt
        if prompt != "-" and (beside := piped.as_document(early)):
            text = f"{prompt}\n\n{beside}"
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

    return run_to_rest(session_id, checked, send, as_json, late)
