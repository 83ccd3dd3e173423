"""The ids of all the inputs that a session has logged: the one part of its state that grows for ever."""

import json
from collections.abc import Iterator, Set


class InputIds(Set[str]):
    """A set that takes the ids of a snapshot as they are stored, and searches them without parsing them."""

    def __init__(self, packed: bytes = b"") -> None:
        self._packed = packed
        """Sorted lines, each one id in JSON."""
        self._added: set[str] = set()

    def add(self, input_id: str) -> None:
        if input_id not in self:
            self._added.add(input_id)

    def pack(self) -> bytes:
        pieces: list[bytes] = []
        start = 0
        for line in sorted(map(_line, self._added)):
            end = self._position(line)
            pieces += self._packed[start:end], line
            start = end
        return b"".join([*pieces, self._packed[start:]])

    def __contains__(self, input_id: object) -> bool:
        if input_id in self._added:
            return True
        if not (self._packed and isinstance(input_id, str)):
            return False
        return self._packed.startswith(line := _line(input_id), self._position(line))

    def __iter__(self) -> Iterator[str]:
        return iter([*map(json.loads, self._packed.splitlines()), *self._added])

    def __len__(self) -> int:
        return self._packed.count(b"\n") + len(self._added)

    def __repr__(self) -> str:
        return f"InputIds({sorted(self)})"

    @classmethod
    def _from_iterable(cls, ids: Iterator[str]) -> set[str]:  # type: ignore[override]
        return set(ids)

    def _position(self, line: bytes) -> int:
        """The offset of the first line that does not sort before `line`."""
        packed, low, high = self._packed, 0, len(self._packed)
        while low < high:
            start = packed.rfind(b"\n", 0, (low + high) // 2) + 1
            end = packed.index(b"\n", start) + 1
            low, high = (end, high) if packed[start:end] < line else (low, start)
        return low


def _line(input_id: str) -> bytes:
    return json.dumps(input_id).encode() + b"\n"
