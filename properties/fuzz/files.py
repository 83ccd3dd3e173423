"""What users bring: skills, MCP files and histories, and the files that `Edit` changes."""

import json
import re
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from harness.errors import ConfigError, InputError, ToolError
from harness.history import check_history
from harness.records.inputs import Input, Message
from harness.records.log import Commit
from harness.stores import decode_commit, encode_commit
from harness.tools import skill_files
from harness.tools.editing import replace_text
from harness.tools.mcp import config_file
from properties.fuzz.draw import Draw

FRONT_MATTER = (
    *(
        "name: ",
        "description: ",
        "disable-model-invocation: ",
        "a",
        "\n",
        ": ",
        "- ",
        "? ",
        "  ",
        "#",
        "---\n",
    ),
    *(
        '"',
        "'",
        "|",
        ">",
        "[",
        "]",
        "{",
        "}",
        "&a ",
        "*a",
        "!!",
        "%",
        "<<: ",
        '"\\ud800"',
        '"\\U',
        "FFFFFFFF",
    ),
)
SERVERS = {
    "mcpServers": {
        "a": {
            "command": "run",
            "args": ["//", "${A:-b}", ",]"],
            "env": {"A": "/*b*/"},
            "cwd": ".",
            "timeout": 9,
        },
        "b": {
            "type": "http",
            "url": "http://localhost:1/${input:i}",
            "headers": {"A": "b"},
            "disabled": False,
        },
    },
    "inputs": [{"id": "i", "default": "mcp"}],
}
HISTORY = [
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Hi"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
        ],
    },
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "done"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "b", "name": "f", "input": {"a": 1}}]},
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": True}],
    },
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "done"},
]


def skill_file(draw: Draw) -> None:
    """A skill is read or refused with a reason, and alike with a byte-order mark and CRLF."""

    def read(data: bytes) -> object:
        with patch.object(skill_files, "read_file_sync", lambda *_: data), suppress(ValueError):
            return skill_files.read_skill(Path("/skill/SKILL.md"))
        return None

    text = f"---\n{'description: a' * draw.below(2)}{draw.text(FRONT_MATTER, 12)}\n---\nBody".replace(
        "\r", ""
    )
    skill = read(data := text.encode(errors="replace"))
    assert read(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")) == skill
    assert skill is None or (skill.name.isprintable() and "\n" not in skill.description)


def mcp_file(draw: Draw) -> None:
    """A file is read or refused with `ConfigError`, and comments and trailing commas change nothing."""

    def read(text: str) -> object:
        with (
            patch.object(config_file, "read_file_sync", lambda *_: text.encode()),
            suppress(ConfigError),
        ):
            return config_file.read_servers("/project/mcp.json", lambda *_: None)
        return None

    plain = json.dumps(draw.damaged(SERVERS), indent=1)
    comment = re.sub(r"[\r\n*]|[\ud800-\udfff]", "", draw.text(['"', "/", ",]", "\\"], 4))
    trailing = re.sub(r"(?<=[^\[{,])\n(?= *[\]}])", ",\n", plain)
    assert read(trailing.replace("\n", draw.one([f" //{comment}\n", f"/*{comment}*/"]))) == read(plain)


def history(draw: Draw) -> None:
    """A history is refused with `InputError`, or can be logged, with a result for each call."""
    with suppress(InputError):
        messages = check_history(draw.damaged(HISTORY))
        assert [call.wire_id for each in messages for call in each.calls] == [
            each.call_id for each in messages if each.role == "tool"
        ]
        logged = encode_commit(Commit(1, 0.5, (Input("m", Message((), history=messages)),)))
        assert encode_commit(decode_commit(logged, "")) == logged


def edit(draw: Draw) -> None:
    """But for line ends, an edit is `bytes.replace`. It leaves the bytes before its match alone."""
    data, old, new = (
        draw.bytes([b"a", b"b", b"\n", b"\r\n", b"ab", "é".encode()], most) for most in (20, 3, 3)
    )
    with suppress(ToolError):
        edited = replace_text(data, old, new, bool(draw.below(2)))
        if not any(re.search(rb"\r(?!\n)|\xef\xbb\xbf", each) for each in (data, old, new)):
            plain, sought, put = (each.replace(b"\r\n", b"\n") for each in (data, old, new))
            assert edited.replace(b"\r\n", b"\n") == plain.replace(sought, put)
            before = plain[: plain.index(sought)].count(b"\n")
            assert edited.split(b"\n")[:before] == data.split(b"\n")[:before]


TARGETS = skill_file, mcp_file, history, edit
