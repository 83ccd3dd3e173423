"""Turns a fuzzer's bytes into choices, text and damaged JSON."""

import copy
import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

ODD_VALUES = (
    *(None, True, False, 0, -1, 1, 2, 0.5, 2**53, 10**400, 1e308, float("inf"), float("nan")),
    *(
        "",
        " ",
        "0",
        "\0",
        "\ud800",
        "\udc00x",
        "\x1b[2J",
        "é😀",
        [],
        [None],
        [[]],
        [""],
        {},
        [{}],
        {"type": []},
    ),
)
_ODD_TEXT = (
    "\n",
    "\r",
    "\r\n",
    " ",
    "\t",
    "\0",
    "\x1b",
    "\x9b",
    "\u202e",
    "\u2028",
    "\ufeff",
    "é",
    "😀",
    "\ud83d",
)


class Draw:
    """Once the bytes run out, every choice is the first, and all text is empty."""

    def __init__(self, data: bytes) -> None:
        self._data = io.BytesIO(data)

    def below(self, count: int) -> int:
        return int.from_bytes(self._data.read(1 if count <= 256 else 2)) % count

    def one(self, choices: Sequence[Any]) -> Any:
        return choices[self.below(len(choices))]

    def raw(self, most: int = 8) -> bytes:
        return self._data.read(self.below(most + 1))

    def bytes(self, words: Sequence[bytes], most: int = 30) -> bytes:
        """The words of a format, mixed with any bytes."""
        return b"".join(self.one(words) if self.below(4) else self.raw() for _ in range(self.below(most + 1)))

    def text(self, words: Sequence[str] = (), most: int = 30) -> str:
        """Likewise. It may hold lone surrogates, as text from JSON may."""
        encoded = [word.encode(errors="surrogatepass") for word in (*words, *words, *_ODD_TEXT)]
        data = self.bytes(encoded, most)
        try:
            return data.decode(errors="surrogatepass")
        except UnicodeDecodeError:
            return data.decode(errors="surrogateescape")

    def pieces(self, whole: Any) -> list[Any]:
        """Cut bytes or text into pieces, none of them empty."""
        cuts = {self.below(len(whole) + 1) for _ in range(self.below(8))}
        every = range(len(whole)) if self.below(4) == 1 else ()
        return [whole[start:end] for start, end in pairwise(sorted({0, len(whole), *cuts, *every}))]

    def damaged(self, value: Any) -> Any:
        """A copy of a JSON value, with a few of its parts replaced, dropped, repeated or moved."""
        top = [copy.deepcopy(value)]
        for _ in range(self.below(6)):
            places = list(_places(top))
            (holder, key), (other, its_key) = self.one(places), self.one(places)
            borrowed = copy.deepcopy(other[its_key])
            match self.below(6):
                case 0 if holder is not top:
                    del holder[key]
                case 1:
                    holder[key] = borrowed
                case 2 if isinstance(holder, list):
                    holder.insert(key, borrowed)
                case 2:
                    holder[str(its_key)] = borrowed
                case 3:
                    holder[key] = self.text(most=4)
                case _:
                    holder[key] = copy.deepcopy(self.one(ODD_VALUES))
        return top[0]


def _places(holder: Any) -> Any:
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
