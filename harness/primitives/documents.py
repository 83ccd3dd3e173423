"""Loads PDFs and text files, and checks them against the providers' limits."""

import hashlib
import io
import os
from pathlib import Path

from harness.errors import InputError
from harness.primitives.files import read_file_sync
from harness.records.content import MAX_ATTACHED_BYTES, PDF, Document
from harness.records.text import count_tokens, well_formed

MAX_PAGES = 600
MAX_NAME = 200
TOKENS_PER_PAGE = 2000
"""Providers read each page's text and its image. At this rate, a window of 200,000 tokens also keeps a
request within the 100 pages that Anthropic allows there."""


def document(source: str | os.PathLike[str] | bytes, /, *, name: str | None = None) -> Document:
    """Load a PDF or a text file, to send in a message or return from a tool.

    Args:
        source: The path or the bytes of a PDF, or of text in UTF-8.
        name: The file name that the model sees. By default the path's last part.

    Returns:
        A PDF as it is, or text without a byte order mark and with Unix line endings.

    Raises:
        InputError: The file cannot be read, is empty, damaged, encrypted or too large, or has another format.
    """
    if not (isinstance(source, str | os.PathLike | bytes) and isinstance(name, str | None)):
        raise InputError(f"a document is a path or bytes, with text as its name; not {source!r:.80}")
    label = f"{name or 'the document'}" if isinstance(source, bytes) else str(source)
    try:
        if isinstance(source, bytes):
            return _checked(source, name or "")
        path = Path(os.path.expanduser(source))
        return _checked(read_file_sync(path), name or path.name)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use {label:.300}: {getattr(error, 'strerror', error)}") from error


def _checked(data: bytes, name: str) -> Document:
    if len(data) > MAX_ATTACHED_BYTES:
        raise ValueError(f"it has {len(data):,} bytes, and the limit is {MAX_ATTACHED_BYTES:,}")
    name = " ".join(well_formed(name).split())[-MAX_NAME:]
    if data[:1024].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"%PDF-") or name.lower().endswith(
        ".pdf"
    ):
        pages = _count_pages(data)
        kind, name, tokens = PDF, name or "document.pdf", pages * TOKENS_PER_PAGE
    else:
        text = _decoded(data)
        kind, name, tokens = "text/plain", name or "document.txt", count_tokens(text)
        data, pages = text.encode(), 0
    return Document(hashlib.sha256(data).hexdigest(), kind, name, len(data), tokens, pages, data)


def _count_pages(data: bytes) -> int:
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        pages = None if reader.is_encrypted else len(reader.pages)
    except pypdf.errors.DependencyError:  # It needs another package for AES, and for nothing else here.
        pages = None
    except Exception as error:  # A damaged file can raise almost anything.
        raise ValueError(f"it is not a readable PDF: {error}") from error
    if pages is None:
        raise ValueError("the PDF is encrypted, which providers refuse: save a copy without a password")
    if not 0 < pages <= MAX_PAGES:
        raise ValueError(f"the PDF has {pages:,} pages, and must have from 1 to {MAX_PAGES}")
    return pages


def _decoded(data: bytes) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError("it is neither a PDF nor UTF-8 text: save it as one of those") from error
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so it is neither a PDF nor UTF-8 text: save it as one of those")
    if not text.strip():
        raise ValueError("it is empty")
    return text
