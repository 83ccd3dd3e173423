"""Finds the earlier items that a call quotes. If a policy has hidden them all, a recall is charged."""

import re
from collections.abc import Iterable
from itertools import chain, islice

from harness.cost.entries import Entry, Holder

MAX_HOLDERS = 12
"""A string in more items than this is commonplace, and a model is assumed to know it."""
MAX_STRINGS = 200_000
"""Past this, the half that was first seen longest ago is forgotten."""
MAX_CHARACTERS = 200_000
"""How much of one item is searched."""
SHORTEST_LINE = 30

_WORD = re.compile(r"[\w.-]{8,}", re.ASCII)
_DISTINCTIVE = re.compile(r"[_\d]|[a-z][A-Z]|\w[.-]\w", re.ASCII)
_MARGIN = " \t\r+-0123456789:|→"
"""Indentation, line numbers and the marks of a diff."""


def fingerprints(text: str) -> Iterable[int]:
    """The hashes of a text's lines, and of its words that look like an identifier or a file's name."""
    text = text[:MAX_CHARACTERS]
    names = (word.strip(".-") for word in dict.fromkeys(_WORD.findall(text)))
    lines = (line.lstrip(_MARGIN).rstrip() for line in text.split("\n"))
    return map(hash, chain(filter(_DISTINCTIVE.search, names), (x for x in lines if len(x) >= SHORTEST_LINE)))


class Quotes:
    """Which items hold each string, for one conversation. Strings are kept only as hashes."""

    def __init__(self) -> None:
        self._holders: dict[int, tuple[Holder, ...]] = {}

    def add(self, holder: Holder, text: str) -> None:
        holders, alone = self._holders, (holder,)
        for string in fingerprints(text):
            known = holders.get(string)
            if known is None:
                holders[string] = alone
            elif len(known) <= MAX_HOLDERS and known[-1] != holder:
                holders[string] = known + alone
        if len(holders) > MAX_STRINGS:
            self._holders = dict(islice(holders.items(), len(holders) // 2, None))

    def quoted_by(self, entry: Entry, arguments: str) -> Iterable[tuple[Holder, ...]]:
        for known in {self._holders.get(string, ()) for string in fingerprints(arguments)}:
            earlier = tuple(each for each in known if each.entry is not entry or each.letter == "u")
            if earlier and len(known) <= MAX_HOLDERS:
                yield earlier
