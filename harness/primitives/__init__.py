"""What executors are made of."""

from harness.primitives.compute import compute
from harness.primitives.files import read_file, write_file
from harness.primitives.http import http_request
from harness.primitives.process import ProcessResult, run_process
from harness.primitives.timer import timer

__all__ = ["ProcessResult", "compute", "http_request", "read_file", "run_process", "timer", "write_file"]
