"""What a typed line can hold besides text: `@file` and `!command`."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import trio

from harness.errors import InputError
from harness.primitives.documents import document
from harness.primitives.images import image
from harness.records.content import Attachment

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
MAX_OUTPUT_BYTES = 2**14
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|((?:\\ |[^ \t\n])+))')


def attachments(line: str, workspace: Path) -> list[Attachment]:
    """Load each file that `line` names after an `@`. Other words, such as `@property`, are only text."""
    files: dict[Path, None] = {}
    for quoted, bare in _MENTION.findall(line):
        name = quoted or bare.replace("\\ ", " ")
        paths = (workspace / os.path.expanduser(each) for each in (name, name.rstrip(".,;:!?)")))
        if file := next(filter(os.path.isfile, paths), None):
            files[file] = None
    return [image(file) if file.suffix.lower() in IMAGE_SUFFIXES else document(file) for file in files]


async def run_command(command: str, workspace: Path, env: dict[str, str]) -> tuple[int, str]:
    """Return the status and the end of the output of the user's own command. A cancellation kills it."""

    async def kill(process: trio.Process) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    # A pipe would stay open for as long as a process that the command left behind.
    with tempfile.TemporaryFile() as output:
        try:
            ended = await trio.run_process(
                [env.get("SHELL") or "sh", "-c", command],
                stdout=output,
                stderr=subprocess.STDOUT,
                check=False,
                deliver_cancel=kill,
                cwd=workspace,
                env=env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run the command: {error}") from error
        skipped = output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        text = output.read(MAX_OUTPUT_BYTES).decode(errors="replace").rstrip()
    if skipped:  # The cut line may end in part of a secret, which masking would not recognise.
        text = "[earlier output is left out]\n" + text.partition("\n")[2]
    return ended.returncode, text
