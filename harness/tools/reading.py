"""The `Read` tool, which shows numbered lines of a text file."""

import io
from collections.abc import Mapping
from itertools import islice

from harness.errors import ToolError
from harness.primitives import compute, read_file
from harness.protocols import Job, JsonObject, Outcome, Tool, ToolSpec, Work
from harness.records.classes import frozen
from harness.records.text import BYTES_PER_TOKEN
from harness.tools.files import LANE, check_path
from harness.tools.simple import SimpleExecutor
from harness.util.variables import mask_variables

_FOOTER_BYTES = 200
_ARGUMENTS = {"path": {"type": "string"}, "offset": {"type": "integer"}, "limit": {"type": "integer"}}


def read() -> Tool:
    """Make the `Read` tool, which shows the model a range of a text file's lines, with their numbers.

    The tool is not confined to the workspace: it can read whatever the harness's user can, except what
    the sandbox hides.
    """
    return _Read()


async def _run_read(job: Job) -> Outcome:
    path, room = str(job.state["path"]), job.session.settings.max_result_tokens * BYTES_PER_TOKEN
    data = await read_file(job, path)
    if b"\0" in data:
        raise ToolError(f"Cannot read {path}: it is binary or UTF-16, not UTF-8 text.")
    first, limit = _count(job.state, "offset") or 1, _count(job.state, "limit")
    room = max(40, room - _FOOTER_BYTES)
    return Outcome.of("completed", await compute(_page, data, first, limit, room, job.session.env))


def _page(data: bytes, first: int, limit: int | None, room: int, env: Mapping[str, str]) -> str:
    """Lines end at LF alone, so that their numbers are those of `grep -n` and `sed`."""
    if not data:
        return "[the file is empty]"
    total = data.count(b"\n") + (not data.endswith(b"\n"))
    if first > total:
        raise ToolError(f"offset {first} is past the last line, which is {total}.")
    shown: list[str] = []
    note = ""
    for number, raw in enumerate(islice(io.BytesIO(data), first - 1, limit and first - 1 + limit), first):
        text = raw.decode("utf-8-sig" if number == 1 else "utf-8", "replace")
        line = (f"{number}\t" + text.removesuffix("\n").removesuffix("\r")).encode()
        if len(line) >= room:
            if not shown:
                line = mask_variables(line.decode(), env).encode()  # The cut could fall in a secret.
                shown.append(line[:room].decode(errors="ignore"))
                note = f"; this line has {len(raw):,} bytes, and only its start is shown"
            break
        shown.append(line.decode())
        room -= len(line) + 1
    last = first + len(shown) - 1
    if note or len(shown) < total:
        more = f"; the next offset is {last + 1}" * (last < total)
        shown.append(f"[lines {first}-{last} of {total}{note}{more}]")
    return "\n".join(shown)


def _count(arguments: JsonObject, name: str) -> int | None:
    """Models quote numbers, and write 0 to mean the default."""
    match arguments.get(name):
        case None | "":
            return None
        case int() | float() | str() as given if (digits := str(given).removesuffix(".0")).isdecimal():
            return int(digits[:15]) or None
    raise ToolError(f"{name} must be a whole number that is not negative.")


@frozen
class _Read:
    executor = SimpleExecutor("read", "repeat", _run_read)
    spec = ToolSpec(
        "Read",
        "Read a text file's lines, numbered. offset is the first line, and limit is how many.",
        {"type": "object", "properties": _ARGUMENTS, "required": ["path"]},
    )

    def translate(self, arguments: JsonObject) -> Work:
        if extra := [name for name in arguments if name not in _ARGUMENTS]:
            raise ToolError(f"Read takes path, offset and limit, not {extra[0]!r:.100}.")
        if not isinstance(arguments.get("path"), str):
            raise ToolError("path must be a string.")
        check_path(arguments)
        _count(arguments, "offset")
        _count(arguments, "limit")
        return Work(arguments, after=LANE)
