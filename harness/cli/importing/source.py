"""The lines of an Unreal Agent log, version 2. Fields that the import has no use for are not read."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

T = TypeVar("T")
Time: TypeAlias = Annotated[datetime, Meta(tz=True)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Id: TypeAlias = Annotated[str, Meta(min_length=1)]

VERSION = 2


def _go_name(name: str) -> str:
    return "".join(word.upper() if word == "id" else word.title() for word in name.split("_"))


class Go(Struct, rename=_go_name, frozen=True):
    pass


class Session(Go, frozen=True):
    id: str
    created_at: Time


class Operation(Go, frozen=True):
    id: Id
    type: str
    status: Literal["ready", "awaiting", "canceling", "completed", "failed", "canceled"]
    state: Any = None

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", "canceled")


class Input(Go, frozen=True):
    id: Id
    kind: Literal["external", "control", "crash"]
    payload: Any = None


class Parameters(Go, frozen=True):
    model: str | None = None


class Control(Go, frozen=True):
    mode: str
    reason: str = ""
    parameters: Parameters | None = None


class Turn(Go, frozen=True):
    id: Id
    type: Literal["regular", "compaction"] = "regular"


class Usage(Go, frozen=True):
    input_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count = 0
    reasoning_tokens: Count = 0


class Failure(Go, frozen=True):
    code: str = ""
    message: str = ""


class Message(Go, frozen=True):
    text: str


class ToolCall(Go, frozen=True):
    call_id: str
    name: str
    arguments: str = ""


class Output(Go, frozen=True):
    type: Literal["message", "tool_call", "tool_result", "provider", "reasoning"]
    data: Any


class Response(Go, frozen=True):
    stop: Literal["complete", "max_output_tokens", "refused", ""]
    output: list[Output] | None = None
    usage: Usage = Usage()
    failure: Failure | None = None


class ModelResponse(Go, frozen=True):
    turn_id: Id
    response: Response


class Status(Go, frozen=True):
    error: str = ""
    waiting_for: list[str] | None = None


class ToolCallStatus(Go, frozen=True):
    turn_id: Id
    call_id: str
    status: Status


class Fork(Go, frozen=True):
    parent_id: str


KINDS: dict[str, type[Go]] = {
    "input": Input,
    "turn": Turn,
    "model_response": ModelResponse,
    "tool_call_status": ToolCallStatus,
    "fork": Fork,
}


class Item(Go, frozen=True):
    sequence: int
    recorded_at: Time
    kind: Literal["input", "turn", "model_response", "tool_call_status", "fork"]
    data: Any


class Entry(Go, frozen=True):
    """Any line after the header."""

    item: Item | None = None
    operations: list[Operation] | None = None
    operation: Operation | None = None


def read(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"a bad {kind.__name__}: {error}") from error


def header(line: bytes) -> Session:
    if not line:
        raise ValueError("it is empty")
    match _json(line):
        case {"type": "session", "data": {"Version": version} as data}:
            if version != VERSION:
                raise ValueError(
                    f"it is a log of version {version!r:.20}, and only {VERSION} can be imported"
                )
            return read(data.get("Session"), Session)
    raise ValueError("it is not the header of an Unreal Agent session log (ID.session.jsonl)")


def entry(line: bytes) -> Entry | None:
    """Parse a line. Return `None` for a last line that a crash cut short."""
    try:
        value = _json(line)
    except ValueError:
        if line.endswith(b"\n"):
            raise
        return None
    match value:
        case {"type": "item", "data": {"Item": dict()}} | {
            "type": "operation",
            "data": {"Operation": dict()},
        }:
            return read(value["data"], Entry)
    raise ValueError("it is neither an item nor an operation")


def _json(line: bytes) -> Any:
    try:
        return json.loads(line.decode())
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8: byte {error.start + 1} is invalid") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not one JSON value: {error.msg} at column {error.pos + 1}") from error
    except RecursionError:
        raise ValueError("it nests too deeply") from None
