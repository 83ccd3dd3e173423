"""The form that each protocol requires of an inline PDF."""

import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

FILE_TYPES = {"image": "document", "input_image": "input_file", "image_url": "file"}
"""Each protocol's part type for a file, by its type for an image."""

_DATA_URL = "data:application/pdf;base64,"
_PAGE = re.compile(rb"/Type\s*/Page\b")


def pages_of(part: Mapping[str, Any]) -> int:
    """Check a file part, and count its pages. Pages within compressed streams count as one.

    Raises:
        KeyError, ValueError: The part is malformed.
    """
    if part["type"] == "document":
        source = part["source"]
        if (source["type"], source["media_type"]) != ("base64", "application/pdf"):
            raise ValueError("document.source must be base64, of the type application/pdf")
        encoded = source["data"]
    else:
        file = part["file"] if part["type"] == "file" else part
        if not (file["filename"] and file["file_data"].startswith(_DATA_URL)):
            raise ValueError("file_data must be a base64 data URL of a PDF, with a filename")
        encoded = file["file_data"].removeprefix(_DATA_URL)
    if b"%PDF-" not in (data := b64decode(encoded, validate=True))[:1024]:
        raise ValueError("the PDF is not valid")
    return len(_PAGE.findall(data)) or 1
