"""The parts that messages, replies and results are made of."""

import re
from typing import ClassVar, TypeAlias

from attrs import field

from harness.records.classes import frozen
from harness.records.text import JsonObject, well_formed

PDF = "application/pdf"
MAX_ATTACHED_BYTES = 18 * 2**20
"""For one request. In base64 this leaves 8 MB for text in Anthropic's 32 MB."""
WIRE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""The form of call id that every provider accepts."""


@frozen
class Text:
    """A piece of text. Lone surrogates are replaced."""

    tag: ClassVar[str] = "text"
    text: str = field(converter=well_formed)


@frozen
class Image:
    """An image that fits every provider's limits. The log holds its hash; the store holds its bytes."""

    tag: ClassVar[str] = "image"
    sha256: str
    """The hash of the bytes, in hex."""
    media_type: str
    """The MIME type, such as `image/png`."""
    width: int
    """The width in pixels."""
    height: int
    """The height in pixels."""
    data: bytes | None = field(default=None, eq=False, repr=False)
    """The bytes. Present only until they are stored."""
    size: int = 0
    """The size in bytes."""


@frozen
class Document:
    """A PDF or a text file. The log holds its hash; the store holds its bytes."""

    tag: ClassVar[str] = "document"
    sha256: str
    """The hash of the bytes, in hex."""
    media_type: str
    """`application/pdf`, or `text/plain` for UTF-8 text."""
    name: str = field(converter=well_formed)
    """The file name that the model sees."""
    size: int
    """The size in bytes."""
    tokens: int
    """An estimate of the room that it takes in the window."""
    pages: int = 0
    """The number of pages of a PDF."""
    data: bytes | None = field(default=None, eq=False, repr=False)
    """The bytes. Present only until they are stored."""


@frozen
class ToolCall:
    """A call as the model wrote it. `arguments` is raw text, which need not be JSON."""

    tag: ClassVar[str] = "tool_call"
    name: str = field(converter=well_formed)
    """The tool's name."""
    arguments: str = field(default="{}", converter=well_formed)
    wire_id: str = ""
    """The provider's id for the call. An illegal or duplicate id is replaced before it is logged."""
    id: str = ""
    """The harness's id for the call and its operation, assigned when the reply is logged."""


@frozen
class Opaque:
    """A provider's own block, such as reasoning. It is sent back only to `origin`, a model's name."""

    tag: ClassVar[str] = "opaque"
    origin: str
    data: JsonObject
    """The block, in the provider's format."""
    signed: bool = True
    """Whether the block is bound to everything before it. If so, a new prefix drops it."""


Attachment: TypeAlias = Image | Document
"""A part whose bytes are stored beside the log."""
Part: TypeAlias = Text | Attachment
"""One piece of a message or a result: text, an image or a document."""
ReplyPart: TypeAlias = Text | ToolCall | Opaque
ChatPart: TypeAlias = Part | ToolCall


def text_of(parts: tuple[Part | ReplyPart, ...]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text))
