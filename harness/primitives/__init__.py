"""The building blocks of executors. The built-in tools are made of these, and custom tools can be too."""

from typing import TYPE_CHECKING

from harness.util.lazy import export_lazily

if TYPE_CHECKING:
    from harness.primitives.compute import compute
    from harness.primitives.files import MAX_FILE_BYTES, read_file, read_file_sync, resolve_path, write_file
    from harness.primitives.http import http_request
    from harness.primitives.images import fit_image
    from harness.primitives.outcomes import error_outcome, timeout_outcome, unknown_outcome
    from harness.primitives.process import ProcessResult, run_process
    from harness.primitives.process.launcher import interpreter_env
    from harness.primitives.timer import timer

export_lazily(
    __name__,
    {
        "compute": "compute",
        "files": "MAX_FILE_BYTES read_file read_file_sync resolve_path write_file",
        "http": "http_request",
        "images": "fit_image",
        "outcomes": "error_outcome timeout_outcome unknown_outcome",
        "process": "ProcessResult run_process",
        "process.launcher": "interpreter_env",
        "timer": "timer",
    },
)

__all__ = [
    "MAX_FILE_BYTES",
    "ProcessResult",
    "compute",
    "error_outcome",
    "fit_image",
    "http_request",
    "interpreter_env",
    "read_file",
    "read_file_sync",
    "resolve_path",
    "run_process",
    "timeout_outcome",
    "timer",
    "unknown_outcome",
    "write_file",
]
