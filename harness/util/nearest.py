"""Finds what was probably meant by a name that does not exist."""

import difflib
import os
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

MAX_ENTRIES = 10_000
"""How many of a directory's names are compared."""


def nearest_word(word: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate most like `word`, if any is close. Letter case and kinds of space do not count."""
    folded = {_folded(each): each for each in sorted(candidates)}
    close = difflib.get_close_matches(_folded(word)[:300], folded, n=1, cutoff=0.7)
    return folded[close[0]] if close else None


def nearest_path(missing: Path) -> Path | None:
    """Return an existing path like `missing`, correcting each part in turn. This blocks."""
    found = Path(missing.anchor)
    with suppress(OSError):
        for part in missing.relative_to(found).parts:
            name: str | None = part
            if not os.path.lexists(found / part):
                with os.scandir(found) as entries:
                    name = nearest_word(part, (entry.name for entry in islice(entries, MAX_ENTRIES)))
            if name is None:
                return None
            found /= name
        return None if found == missing else found
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
