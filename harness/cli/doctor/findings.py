"""The outcome of one check."""

from typing import Literal

from harness.records.classes import frozen


@frozen
class Finding:
    check: str
    verdict: Literal["ok", "warning", "failed", "skipped"]
    """A `warning` costs money or accuracy, and sessions still work."""
    detail: str
    remedy: str = ""
