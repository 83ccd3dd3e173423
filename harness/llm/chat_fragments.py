"""Joins the fragments of a Chat Completions stream. Hosts differ widely in how they split them."""

import json

from attrs import field

from harness.llm.wire import Json, arguments_text, string
from harness.records.classes import define


@define
class PartialCall:
    """A tool call whose fragments are still arriving."""

    id: str
    name: str = ""
    arguments: list[str] = field(factory=list)
    extra: object = None
    repeated_name: str = ""
    """A second name for this call: either a repeat, or the start of another call with the same id."""


class ToolCallBuilder:
    """Joins fragments into calls. A new id or a new index starts a call; anything else continues one."""

    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self._latest: dict[tuple[str, object], PartialCall] = {}

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        id_, index = string(fragment.get("id")), fragment.get("index")
        name, arguments = string(function.get("name")), arguments_text(function.get("arguments"))
        call = self._latest.get((id_, index))
        if call is None and not (id_ or name or arguments):
            call = self._latest.get(("", None))  # Gemini's signature may come alone, under any index.
            if call is None:
                return
        if call is None or (name and call.name and name != call.name):
            call = self._start(id_, index)
        elif name and call.name:
            call.repeated_name = name
        if call.repeated_name and arguments.startswith("{") and _is_complete_json(call.arguments):
            name, call = call.repeated_name, self._start(call.id, index)
        call.name = call.name or name
        if arguments:
            call.arguments.append(arguments)
        call.extra = fragment.get("extra_content") or call.extra

    def are_whole(self) -> bool:
        return all(not call.arguments or _is_complete_json(call.arguments) for call in self.calls)

    def _start(self, id_: str, index: object) -> PartialCall:
        self.calls.append(call := PartialCall(id_))
        self._latest |= dict.fromkeys([(id_, index), (id_, None), ("", index), ("", None)], call)
        return call


def _is_complete_json(arguments: list[str]) -> bool:
    if not arguments or not arguments[-1].rstrip().endswith("}"):
        return False
    try:
        json.loads("".join(arguments))
    except ValueError:
        return False
    return True


class ReasoningDetails:
    """Joins OpenRouter's `reasoning_details`. Text and summaries come in pieces; a signature ends a block."""

    def __init__(self) -> None:
        self._blocks: list[tuple[Json, list[str]]] = []

    def add(self, detail: Json) -> None:
        name = _text_field(detail)
        last = self._blocks[-1][0] if self._blocks else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (name and same) or (last.get("signature") and detail.get(name)):
            self._blocks.append(({}, []))
        block, pieces = self._blocks[-1]
        block |= {key: value for key, value in detail.items() if value or key not in block}
        if name:
            pieces.append(string(detail.get(name)))

    def merged(self) -> list[Json]:
        return [
            block | {name: "".join(pieces)} if (name := _text_field(block)) else block
            for block, pieces in self._blocks
        ]


def _text_field(detail: Json) -> str | None:
    return {"reasoning.text": "text", "reasoning.summary": "summary"}.get(string(detail.get("type")))
