"""Text changes for `Write` and `Edit`. They work on bytes, so the rest of a file stays exactly as it was."""

import re
from bisect import bisect_left
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from harness.errors import ToolError
from harness.primitives import MAX_FILE_BYTES
from harness.tools.near_miss import nearest_match

_WIDE = re.compile(rb"\0\0\xfe\xff|(?:[^\0]\0){2}|(?:\0[^\0]){2}|[^\0]\0{3}[^\0]\0{3}|\0{3}[^\0]\0{3}")
"""The start of UTF-16 or UTF-32 that has no little-endian or UTF-16 byte-order mark."""
_SHIFT = re.compile(rb"\x1b\$[()]?[@-D]")
"""After this escape, ISO-2022 writes other scripts with ASCII's bytes."""


def match_style(content: bytes, old: bytes) -> bytes:
    """Give `content` the byte-order mark and line endings of `old`, the file that it replaces."""
    if old.startswith(BOM_UTF8):
        content = BOM_UTF8 + content.removeprefix(BOM_UTF8)
    return _with_lf(content).replace(b"\n", b"\r\n") if _line_end(old) == b"\r\n" else content


def replace_text(data: bytes, old: bytes, new: bytes, everywhere: bool) -> bytes:
    """Replace `old` with `new` in `data`.

    A line ending in `old` matches both LF and CRLF. Line endings in `new` take the style of the replaced
    text.

    Raises:
        ToolError: If `old` is missing, or is ambiguous and `everywhere` is false, or if the result would be
            too large or would mix encodings.
    """
    _check_encoding(data, old, new)
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    data, old, new = (text.removeprefix(mark) for text in (data, old, new))
    plain, old, new = _with_lf(data), _with_lf(old), _with_lf(new)
    _check_matches(plain, old, everywhere)
    if len(data) + plain.count(old) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"Not changed: the file would be larger than {MAX_FILE_BYTES:,} bytes.")

    shortened = [found.start() - before for before, found in enumerate(re.finditer(b"\r\n", data))]
    usual, result, done = _line_end(data) or b"\n", bytearray(mark), 0
    for found in re.finditer(re.escape(old), plain):
        start, end = (offset + bisect_left(shortened, offset) for offset in found.span())
        result += data[done:start] + new.replace(b"\n", _line_end(data[start:end]) or usual)
        done = end
    return bytes(result + data[done:])


def _check_encoding(data: bytes, old: bytes, new: bytes) -> None:
    """In a file that is not UTF-8, allow only ASCII edits that cannot touch part of another character."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or _WIDE.match(data):
        raise ToolError("Not changed: the file is UTF-16 or UTF-32, not UTF-8.")
    if _SHIFT.search(data):
        raise ToolError("Not changed: the file is ISO-2022, not UTF-8.")
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"Not changed: the file is not UTF-8 (see line {line})"
        if not (old + new).isascii():
            raise ToolError(f"{problem}, so `old` and `new` must be ASCII.") from None
        # In Shift-JIS, GBK, GB18030 and Big5, a character's later bytes can be ASCII from "0" up.
        if old[:1] >= b"0" and re.search(rb"[\x80-\xff]" + re.escape(_with_lf(old)), _with_lf(data)):
            raise ToolError(
                f"{problem}, and `old` may start inside a character. Start it elsewhere."
            ) from None


def _check_matches(text: bytes, old: bytes, everywhere: bool) -> None:
    if not old or (first := text.find(old)) < 0:
        try:
            text.decode()
        except UnicodeDecodeError:
            raise ToolError("Not changed: `old` was not found, and the file is not UTF-8.") from None
        hint = nearest_match(text, old)
        raise ToolError(
            f"Not changed: `old` was not found. It must match exactly, white space included.{hint}"
        )
    if not everywhere and (second := text.find(old, first + 1)) >= 0:
        one, other = (text.count(b"\n", 0, offset) + 1 for offset in (first, second))
        raise ToolError(
            f"Not changed: `old` occurs more than once, first on lines {one} and {other}. "
            "Include more text, or set `all`."
        )


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _line_end(text: bytes) -> bytes | None:
    """Return the more common line ending in `text`, or `None` if it has none."""
    if not (lines := text.count(b"\n")):
        return None
    return b"\r\n" if text.count(b"\r\n") * 2 > lines else b"\n"
