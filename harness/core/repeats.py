"""Notices a model that is going in circles: the same calls, with the same results, turn after turn."""

from zlib import crc32

from attrs import field

from harness.records.classes import define
from harness.records.content import Attachment
from harness.records.log import ToolCallStatus

LONGEST_CYCLE = 4
"""In turns. A call that is repeated less often, such as reading a file again, counts as progress."""


@define
class Repeats:
    turns: int = 0
    """Consecutive turns whose calls all repeated a recent call and its result."""
    warned: bool = False
    _batch: int = 0
    _recent: list[set[int]] = field(factory=list)
    """The checksums of each recent batch's calls, oldest first."""

    def add(self, batch: int, tool: str, arguments: str, result: ToolCallStatus) -> None:
        if batch != self._batch:
            self._batch, self._recent = batch, [*self._recent[-LONGEST_CYCLE:], set()]
            self.turns += 1
        parts = (part.sha256 if isinstance(part, Attachment) else part.text for part in result.content)
        checksum = crc32("\0".join([tool, arguments, result.status, *parts]).encode())
        if not any(checksum in earlier for earlier in self._recent[:-1]):
            self.turns, self.warned = 0, False
        self._recent[-1].add(checksum)
