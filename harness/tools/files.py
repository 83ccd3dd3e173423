"""The `Write`, `Edit` and `ViewImage` tools and their executors."""

import os
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from harness.errors import ToolError
from harness.primitives import compute, fit_image, read_file, resolve_path, write_file
from harness.primitives.descriptors import with_descriptors
from harness.primitives.files import read_visible
from harness.protocols import Job, JsonObject, Outcome, Text, Tool, Work
from harness.tools.editing import match_style, replace_text
from harness.tools.simple import NeedsApproval, SimpleExecutor, SimpleTool, asks
from harness.util.variables import MASK, mask_variables

LANE = "files"
"""All files share one lane, because symlinks and letter case can give one file several names."""
MAX_PATH = 4096
_SAMPLE_BYTES = 2**16
"""How much of an overwritten file is read to find its byte-order mark and line endings."""


def write(*, needs_approval: NeedsApproval = False) -> Tool:
    """Make the `Write` tool, which creates or overwrites a text file atomically.

    It keeps a copy of what it replaces. Without `Agent(sandbox=)`, it can write wherever the user can.

    Args:
        needs_approval: Whether each call waits for approval. This may be a function of the call's arguments,
            given as a dict.
    """

    def plan(arguments: JsonObject) -> Work:
        check_path(arguments)
        return Work(arguments, lane=LANE, needs_approval=asks(needs_approval, arguments))

    description = "Create or overwrite a text file, making its folders."
    executor = SimpleExecutor("write", "reattach", _run_write)
    return SimpleTool("Write", description, {"path": str, "content": str}, executor, plan)


def edit(*, needs_approval: NeedsApproval = False) -> Tool:
    """Make the `Edit` tool, which replaces exact text in a file atomically.

    It keeps a copy of what it replaces. Without `Agent(sandbox=)`, it can write wherever the user can.

    Args:
        needs_approval: Whether each call waits for approval. This may be a function of the call's arguments,
            given as a dict with the defaults filled in.
    """

    def plan(arguments: JsonObject) -> Work:
        check_path(arguments)
        if not arguments["old"]:
            raise ToolError("old must not be empty.")
        if len({str(arguments[name]).replace("\r\n", "\n") for name in ("old", "new")}) == 1:
            raise ToolError("old and new are the same, line ends aside: a file keeps its own.")
        return Work(arguments, lane=LANE, needs_approval=asks(needs_approval, arguments, {"all": False}))

    description = (
        "Replace the old text in a file with the new. It must match exactly, and once unless all is set. "
        "Writes and edits apply in call order, before the commands that follow them, "
        "so send edits and their test in one reply."
    )
    executor = SimpleExecutor("edit", "reattach", _run_edit)
    return SimpleTool("Edit", description, {"path": str, "old": str, "new": str, "all": bool}, executor, plan)


def view_image() -> Tool:
    """Make the `ViewImage` tool, which shows the model a PNG, JPEG, WebP, GIF, BMP or TIFF file.

    The image is scaled down to fit every provider's limits.
    """

    def plan(arguments: JsonObject) -> Work:
        check_path(arguments)
        return Work(arguments)

    executor = SimpleExecutor("view_image", "repeat", _run_view_image)
    return SimpleTool("ViewImage", "View an image.", {"path": str}, executor, plan)


def check_path(arguments: JsonObject) -> None:
    """Raise `ToolError` unless the argument `path` can name a file."""
    path = str(arguments["path"])
    if not path.strip() or path.endswith("/") or "\0" in path or len(path) > MAX_PATH:
        raise ToolError(f"path must name a file, in at most {MAX_PATH} characters and with no NUL.")


async def _run_write(job: Job) -> Outcome:
    """Write a file, keeping the byte-order mark and line endings of the file that it replaces."""
    path, content = str(job.state["path"]), str(job.state["content"]).encode()
    old = await with_descriptors(_sample, resolve_path(job, path))

    def checked() -> bytes:
        if MASK.encode() in content and os.path.isfile(file := resolve_path(job, path)):
            _check_mask(job, read_visible(job, file))
        return match_style(content, old)

    return _noting_mask(await write_file(job, path, checked, keep=True), MASK.encode() in content)


async def _run_edit(job: Job) -> Outcome:
    """Replace text in a file."""
    path, old, new = (str(job.state[name]) for name in ("path", "old", "new"))
    everywhere, adds_mask = bool(job.state.get("all")), new.count(MASK) > old.count(MASK)

    def edited() -> bytes:
        data = read_visible(job, resolve_path(job, path))
        if adds_mask or (MASK in old and MASK.encode() not in data):
            _check_mask(job, data)
        return replace_text(data, old.encode(), new.encode(), everywhere)

    return _noting_mask(await write_file(job, path, edited, keep=True), adds_mask)


def _check_mask(job: Job, data: bytes) -> None:
    """The model has read this file with its secrets masked, and must not write the mask over them."""
    if mask_variables(text := data.decode(errors="replace"), job.session.env) != text:
        raise ToolError(
            f"Not changed: {MASK} stands for a secret that the file holds and you cannot see. "
            "Use Edit on the text around it, or a command that uses the secret's variable."
        )


def _noting_mask(outcome: Outcome, has_mask: bool) -> Outcome:
    note = Text(f"The file holds {MASK} as plain text. To write a secret, use its variable in a command.")
    return (
        evolve(outcome, content=(*outcome.content, note))
        if has_mask and outcome.status == "completed"
        else outcome
    )


def _sample(path: Path) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_SAMPLE_BYTES)
    return b""


async def _run_view_image(job: Job) -> Outcome:
    """Read an image file and return it as the result."""
    path = str(job.state["path"])
    try:
        return Outcome("completed", (await compute(fit_image, await read_file(job, path)),))
    except ValueError as error:
        raise ToolError(f"Cannot view {path}: {error}.") from error
