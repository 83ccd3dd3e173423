"""A session's state to JSON and back. Only the classes that `State` names are built, so no stored code runs.

The form is private to the code that wrote it, and may change with any commit.
"""

import gc
import json
from typing import Any, assert_never

import attrs
import cattrs

from harness.core.input_ids import InputIds
from harness.core.state import State
from harness.records import codec
from harness.records.content import Attachment, Document, Image, Opaque, Part, ReplyPart, Text, ToolCall
from harness.records.inputs import Approval, Cancel
from harness.records.requests import AssistantItem, Item, ResultItem, UserItem
from harness.records.text import JsonObject

_TAGGED = {cls.tag: cls for cls in (Image, Document, Opaque, Approval, Cancel)}


def encode_state(state: State) -> bytes:
    """A line of JSON, and then the input ids."""
    fields = json.dumps(_converter.unstructure(state), separators=(",", ":"))
    return b"%b\n%b" % (fields.encode(), state.input_ids.pack())


def decode_state(data: bytes) -> State:
    """Raises `ValueError` if `data` has another shape."""
    fields, _, ids = data.partition(b"\n")
    collecting = gc.isenabled()
    gc.disable()  # Nothing built here is garbage, yet so many objects would soon cause a full collection.
    try:
        state = _converter.structure(json.loads(fields), State)
    except (LookupError, TypeError, AttributeError, RecursionError, cattrs.errors.CattrsError) as error:
        raise ValueError(repr(error)) from error
    finally:
        if collecting:
            gc.enable()
    state.input_ids = InputIds(ids)
    return state


# A context holds thousands of items, so these have the shortest forms, and no generic hooks.


def _write_item(item: Item) -> list[object]:
    parts = list(map(_write_part, item.content))
    match item:
        case UserItem():
            return ["user", parts]
        case AssistantItem():
            return ["assistant", parts]
        case ResultItem():
            return ["result", parts, item.wire_id, item.failed]
        case _:
            assert_never(item)


def _read_item(value: list[Any], _: object = None) -> Item:
    parts = value[1]
    plain = len(parts) == 1 and type(parts[0]) is str
    content = (Text(parts[0]),) if plain else tuple(map(_read_part, parts))
    if value[0] == "result":
        return ResultItem(value[2], content, value[3])
    return UserItem(content) if value[0] == "user" else AssistantItem(content)


def _write_part(part: Part | ReplyPart) -> object:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, ToolCall):
        return [part.name, part.arguments, part.wire_id, part.id]
    return codec.encode(part)


def _read_part(value: Any, _: object = None) -> Any:
    if type(value) is str:
        return Text(value)
    return ToolCall(*value) if type(value) is list else _read_tagged(value)


def _read_tagged(value: Any, _: object = None) -> Any:
    return codec.decode(value, _TAGGED[value["type"]])


def _is_record(cls: Any) -> bool:
    return attrs.has(cls) and cls.__module__.startswith("harness.records.")


def _register(matches: Any, write: Any, read: Any) -> None:
    _converter.register_unstructure_hook_func(matches, write)
    _converter.register_structure_hook_func(matches, read)


_converter = cattrs.Converter(detailed_validation=False, unstruct_collection_overrides={set: sorted})
_register(_is_record, codec.encode, codec.decode)
_register(lambda cls: cls in (Item, ResultItem), _write_item, _read_item)
_register(lambda cls: cls in (Part, Attachment), _write_part, _read_part)
_register(lambda cls: cls == Approval | Cancel, codec.encode, _read_tagged)
_register(lambda cls: cls == JsonObject, dict, lambda value, _: dict(value))
_register(lambda cls: cls is InputIds, lambda _: None, lambda *_: InputIds())
