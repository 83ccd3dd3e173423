"""Parses `SKILL.md` files in the Agent Skills format."""

import io
import re
from contextlib import suppress
from pathlib import Path

from harness.primitives import read_file_sync
from harness.records.classes import frozen

MAX_BYTES = 2**20
MAX_FRONT_MATTER = 16_000
"""The limit on the front matter's length, in characters."""

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "null", "")
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_UNQUOTED = re.compile(r"""^([\w-]+):[ \t]+(?=[^\s"'|>#])""", re.MULTILINE)


@frozen
class Skill:
    """The contents of one `SKILL.md`."""

    name: str
    description: str
    body: str
    for_model: bool = True
    """False if the skill sets `disable-model-invocation`."""


def read_markdown(path: Path) -> str:
    """Read a UTF-8 Markdown file. Raises `ValueError` with the reason if it is unusable."""
    try:
        data = read_file_sync(path, MAX_BYTES)
        # These files are sent to the provider automatically, so a symlink must not expose `.env` or a key.
        if path.resolve().suffix.lower() != ".md":
            raise ValueError("it links to a file that is not Markdown")
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise ValueError(error.strerror) from error
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 (at byte {error.start}); save it as that") from error
    if "\0" in text:
        raise ValueError("it is not UTF-8 (it holds NUL bytes); save it as that")
    return text


def read_skill(path: Path) -> Skill:
    """Read and parse a `SKILL.md`. Raises `ValueError` with the reason if it is unusable."""
    text = read_markdown(path)
    if not (found := _FRONT_MATTER.match(text[:MAX_FRONT_MATTER])):
        raise ValueError(
            f"it must open with front matter between --- lines, of at most {MAX_FRONT_MATTER:,} characters"
        )
    fields = _fields(found[1], first_line=text.count("\n", 0, found.start(1)) + 1)
    name, description = fields.get("name") or path.parent.name, fields.get("description")
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w .:-]{0,63}", name := name.strip())):
        raise ValueError("its name must be up to 64 letters, digits and hyphens")
    if not (isinstance(description, str) and description.strip()):
        raise ValueError("its front matter needs a description, as text")
    disabled = str(fields.get("disable-model-invocation", "")).partition("#")[0].strip().lower()
    if disabled not in (*_TRUE, *_FALSE):
        raise ValueError("its disable-model-invocation must be true or false")
    return Skill(name, " ".join(description.split()), text[found.end() :].strip(), disabled in _FALSE)


def _load(front_matter: str) -> object:
    import yaml

    try:
        # The base loader builds only strings, lists and mappings, whatever the tags say.
        return yaml.load(front_matter, yaml.BaseLoader)
    except yaml.MarkedYAMLError:
        # People write `description: Use when: asked`, and mean the rest of the line as text.
        with suppress(yaml.YAMLError):
            return yaml.load(_UNQUOTED.sub(r"\1: >-\n ", front_matter), yaml.BaseLoader)
        raise


def _fields(front_matter: str, first_line: int) -> dict[str, object]:
    import yaml

    try:
        fields = _load(front_matter)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise ValueError(f"line {line} is not valid YAML: {error.problem}; try quoting the value") from error
    except yaml.YAMLError as error:
        raise ValueError("its front matter holds a control character") from error
    except (ValueError, OverflowError) as error:
        raise ValueError("its front matter has a \\U escape that is no character") from error
    except RecursionError:
        raise ValueError("its front matter nests too deep") from None
    return (
        {key.lower().replace("_", "-"): value for key, value in fields.items()}
        if isinstance(fields, dict)
        else {}
    )
