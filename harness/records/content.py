"""The parts that messages, replies and results are made of."""

from typing import ClassVar, TypeAlias

from attrs import field, frozen

from harness.records.text import JsonObject, well_formed


@frozen
class Text:
    tag: ClassVar[str] = "text"
    text: str = field(converter=well_formed)


@frozen
class Image:
    """An image that fits every provider's limits. The log holds its hash; the store holds its bytes."""

    tag: ClassVar[str] = "image"
    sha256: str
    media_type: str
    width: int
    height: int
    data: bytes | None = field(default=None, eq=False, repr=False)
    """Present only on the way in, until the bytes are stored."""
    size: int = 0
    """In bytes."""


@frozen
class ToolCall:
    """A call as the model wrote it. `arguments` is raw text, which need not be JSON."""

    tag: ClassVar[str] = "tool_call"
    name: str = field(converter=well_formed)
    arguments: str = field(default="{}", converter=well_formed)
    wire_id: str = ""
    """What the provider calls it. One that is illegal or taken is replaced before it is logged."""
    id: str = ""
    """Ours, given when the reply is logged. It names the call's operation too."""


@frozen
class Opaque:
    """A provider's own block, such as reasoning. It is sent back only to `origin`, a model's name."""

    tag: ClassVar[str] = "opaque"
    origin: str
    data: JsonObject
    signed: bool = True
    """A signed block is bound to all that precedes it, so a new prefix drops it."""


Part: TypeAlias = Text | Image
ReplyPart: TypeAlias = Text | ToolCall | Opaque


def text_of(parts: tuple[Part | ReplyPart, ...]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text))
