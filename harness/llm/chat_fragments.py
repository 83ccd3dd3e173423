"""Joins the fragments of a Chat Completions stream, whose hosts agree on little."""

import json

from attrs import define, field

from harness.llm.wire import Json, arguments_text, string


@define
class Call:
    id: str
    name: str = ""
    arguments: list[str] = field(factory=list)
    extra: object = None
    named_again: str = ""
    """A name that came after the first: either a mere repeat, or the start of a call with the same id."""


class Calls:
    """A new id starts a call whatever its index, and so does a new index. Anything else continues one."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._latest: dict[tuple[str, object], Call] = {}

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
            call.named_again = name
        if call.named_again and arguments.startswith("{") and _is_whole(call.arguments):
            name, call = call.named_again, self._start(call.id, index)
        call.name = call.name or name
        if arguments:
            call.arguments.append(arguments)
        call.extra = fragment.get("extra_content") or call.extra

    def _start(self, id_: str, index: object) -> Call:
        self.calls.append(call := Call(id_))
        self._latest |= dict.fromkeys([(id_, index), (id_, None), ("", index), ("", None)], call)
        return call


def _is_whole(arguments: list[str]) -> bool:
    if not arguments or not arguments[-1].rstrip().endswith("}"):
        return False
    try:
        json.loads("".join(arguments))
    except ValueError:
        return False
    return True


class Details:
    """OpenRouter's `reasoning_details`. Text and summaries come in pieces; a signature ends its block."""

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
