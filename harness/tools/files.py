"""The `Write`, `Edit` and `ViewImage` tools."""

from harness.errors import ToolError
from harness.operations.files import EditExecutor, WriteExecutor
from harness.operations.images import ViewImageExecutor
from harness.protocols import JsonObject, Tool, Work
from harness.tools.simple import NeedsApproval, SimpleTool, asks

LANE = "files"
"""One for all files: links and letter case give a file names that only the disk can tell to be the same."""
MAX_PATH = 4096


def write(*, needs_approval: NeedsApproval = False) -> Tool:
    """Creates or overwrites a file, wherever its user may. `needs_approval` is as for `bash`."""

    def plan(arguments: JsonObject) -> Work:
        _check_path(arguments)
        return Work(arguments, lane=LANE, needs_approval=asks(needs_approval, arguments))

    description = "Create or overwrite a text file, making its folders."
    return SimpleTool("Write", description, {"path": str, "content": str}, WriteExecutor(), plan)


def edit(*, needs_approval: NeedsApproval = False) -> Tool:
    """Replaces exact text in a file, wherever its user may. `needs_approval` is as for `bash`."""

    def plan(arguments: JsonObject) -> Work:
        _check_path(arguments)
        if not arguments["old"]:
            raise ToolError("old must not be empty.")
        if len({str(arguments[name]).replace("\r\n", "\n") for name in ("old", "new")}) == 1:
            raise ToolError("old and new are the same, line ends aside: a file keeps its own.")
        return Work(arguments, lane=LANE, needs_approval=asks(needs_approval, arguments, {"all": False}))

    description = (
        "Replace the old text in a file with the new. It must match exactly, and once unless all is set. "
        "Writes and edits apply in call order; other calls do not wait for them."
    )
    return SimpleTool(
        "Edit", description, {"path": str, "old": str, "new": str, "all": bool}, EditExecutor(), plan
    )


def view_image() -> Tool:
    """Shows the model a PNG, JPEG, WebP, GIF, BMP or TIFF file, fitted to every provider's limits."""

    def plan(arguments: JsonObject) -> Work:
        _check_path(arguments)
        return Work(arguments)

    return SimpleTool("ViewImage", "View an image.", {"path": str}, ViewImageExecutor(), plan)


def _check_path(arguments: JsonObject) -> None:
    path = str(arguments["path"])
    if not path.strip() or path.endswith("/") or "\0" in path or len(path) > MAX_PATH:
        raise ToolError(f"path must name a file, in at most {MAX_PATH} characters and with no NUL.")
