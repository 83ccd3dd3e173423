"""Which of a workload's items the model can see. Each item starts with its name, between tildes."""

import re
from collections.abc import Iterable, Sequence

from harness.core.items import part_tokens
from harness.cost.workload import ITEM
from harness.protocols import Item, Text, ToolCall

_NAME = re.compile(rf"~({ITEM.pattern})~")
_HEAD = 150
"""Characters. The names come after at most a late result's tag and a call's number."""
RECALLED = "recalled"


def label(*names: str) -> str:
    return "".join(f"~{name}~" for name in names)


class View:
    """Follows a session's requests.

    Args:
        whole_above: A result that was cut to fewer tokens than this counts as out of view.
    """

    def __init__(self, whole_above: int) -> None:
        self.sizes: dict[str, int] = {}
        """The tokens of every item that has been in a request."""
        self._whole_above = whole_above
        self._items: Sequence[Item] = ()
        self._visible: set[str] = set()

    def see(self, items: Sequence[Item]) -> None:
        known = len(self._items)
        if items[:known] != self._items:
            known, self._visible = 0, set()
        self._items = items
        for part in (part for item in items[known:] for part in item.content):
            text = (
                part.text if isinstance(part, Text) else part.arguments if isinstance(part, ToolCall) else ""
            )
            if names := _NAME.findall(text, 0, _HEAD):
                tokens = part_tokens(part)
                cut = (
                    tokens < self._whole_above and " bytes left out]" in text and RECALLED not in text[:_HEAD]
                )
                self._visible.update(() if cut else names)
                for name in names:
                    self.sizes.setdefault(name, tokens)

    def missing(self, quotes: Iterable[Sequence[str]]) -> list[str]:
        """The items to recall: for each quote that nothing in view holds, the newest item that does."""
        wanted: list[str] = []
        for holders in quotes:
            if self._visible.isdisjoint(holders) and not any(name in holders for name in wanted):
                wanted += [name for name in holders if name in self.sizes][-1:]
        return wanted
