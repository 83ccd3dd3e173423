"""Packs the installed harness back into a wheel, so that a container runs exactly this code."""

import csv
import hashlib
import io
from base64 import urlsafe_b64encode
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

PACKAGE = Path(__file__).parents[1]


def rebuild_wheel(folder: Path) -> Path:
    """Write the wheel in `folder`, and return its path. An editable install works too."""
    installed = distribution("trio-harness")
    name = f"trio_harness-{installed.version}"
    files = {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and path.suffix != ".pyc"
    }
    for part in "METADATA", "WHEEL", "entry_points.txt":
        files[f"{name}.dist-info/{part}"] = (installed.read_text(part) or "").encode()
    record, record_path = io.StringIO(), f"{name}.dist-info/RECORD"
    rows = [(path, f"sha256={_digest(data)}", len(data)) for path, data in files.items()]
    csv.writer(record).writerows([*rows, (record_path, "", "")])
    with ZipFile(wheel := folder / f"{name}-py3-none-any.whl", "w", ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
        archive.writestr(record_path, record.getvalue())
    return wheel


def _digest(data: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
