"""Finds the secrets in environment variables, and masks them in what tools return.

A value that is short or common would garble ordinary text, so it is masked only beside its label: after
`NAME=`, or between the `:` and the `@` of a URL.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

from attrs import evolve

from harness.records.content import Document, Part, Text
from harness.records.operations import Outcome

MASK = "[masked]"
MIN_LENGTH = 8
MIN_PIECE = 12
"""A value that a program has cut is masked if this much of it starts or ends a line."""
URL_PASSWORD = re.compile(r"(://[^\s:/]{0,256}:)(?!\d{1,5}/)(?:[^\s/'\"]{1,256}|\S{1,256}?)(?=@[\w\[/])")

_STRONG = r"pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|private|secret|account)[_-]?key"
_SECRET_NAME = re.compile(
    rf"(?i)(?:{_STRONG})(?![a-z])|(?:[_-](?:keys?|pass|pwd?|pat|auth|secrets)|webhook(?:_url)?)\d*$"
    r"|^sshpass$|(?:api|access|auth|bot|github)_tokens$|passwords$"
)
_PLAIN_NAME = re.compile(
    r"(?i)(?:_(?:file|path|dir|name|type|host|endpoint|header|provider|store|helper"
    r"|backend|mode|(?<!webhook_)ur[il])|(?:public|sort|cache|primary|partition)_keys?)$"
)
_IN_VALUE = re.compile(
    r"(?i)://([\w.~%-]{20,256})@"
    r"|(?:^|[?&; ])(?:password|pwd|(?:access_)?token|api_?key|accountkey|sig)=([^\s&;$\"'][^\s&;]*)"
)
_SWITCH = re.compile(r"(?i)\d?|true|false|yes|no|on|off|none|null")
_COMMON = re.compile(
    r"(?i)password|postgres(ql)?|changeme|localhost|disabled|required|optional|development|production"
    r"|database|username|undefined|anonymous|placeholder|rabbitmq|minioadmin|123456789?0?"
)


def masks_for(*environments: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return each text to hide, longest first, with its replacement. This process's variables count too."""
    return _masks(tuple(pair for each in (os.environ, *environments) for pair in each.items()))


def mask_variables(text: str, *environments: Mapping[str, str]) -> str:
    """Mask the secrets of this process's environment and of `environments`, and nothing else."""
    masks = masks_for(*environments) if text else ()
    for secret, mask in masks:
        text = text.replace(secret, mask)
    for secret, mask in masks:
        if mask == MASK and len(secret) > MIN_PIECE:
            text = _mask_start(text, secret, MASK)
            if secret[-MIN_PIECE:] in text:
                text = _mask_start(text[::-1], secret[::-1], MASK[::-1])[::-1]
    return text


def mask_outcome(outcome: Outcome, *environments: Mapping[str, str]) -> Outcome:
    """Mask the texts and text documents of an outcome."""

    def masked(part: Part) -> Part:
        match part:
            case Text(text):
                return Text(mask_variables(text, *environments))
            case Document(media_type="text/plain", data=bytes(data)):
                text = mask_variables(data.decode(errors="surrogateescape"), *environments)
                return evolve(part, data=text.encode(errors="surrogateescape"))
        return part

    return evolve(outcome, content=tuple(map(masked, outcome.content)))


def _mask_start(text: str, secret: str, mask: str) -> str:
    """Mask the start of `secret` wherever a line stops in the middle of it. Plain words are left."""
    if secret[:MIN_PIECE] not in text:
        return text

    def masked(found: re.Match[str]) -> str:
        piece = os.path.commonprefix([found[0], secret])  # noqa: RUF071 (these are not paths)
        rest = found[0][len(piece) :]
        random = re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", piece)
        return mask + rest if random and not rest.strip(".… \r") else found[0]

    return re.sub(f"{re.escape(secret[:MIN_PIECE])}.*", masked, text)


@lru_cache(16)
def _masks(variables: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    masks: dict[str, str] = {}
    for name, value in dict.fromkeys(variables):
        for before, secret, after in _secrets(name, value):
            if len(secret) >= MIN_LENGTH and not _COMMON.fullmatch(secret) and before != f"://{secret}:":
                masks |= dict.fromkeys(_spellings(secret), MASK)
            else:
                masks[before + secret + after] = before + MASK + after
    return tuple(sorted(masks.items(), key=lambda pair: -len(pair[0])))


def _secrets(name: str, value: str) -> Iterator[tuple[str, str, str]]:
    """Each secret in one variable, between the texts that show it to be one."""
    value = value.strip()
    named = _SECRET_NAME.search(name) and not _PLAIN_NAME.search(name)
    if named and not (_SWITCH.fullmatch(value) or (os.path.isabs(value) and os.path.exists(value))):
        yield f"{name}=", value, ""
    for found in URL_PASSWORD.finditer(value):
        yield found[1], found[0].removeprefix(found[1]), "@"
    for found in _IN_VALUE.finditer(value):
        secret = found[1] or found[2]
        yield found[0].rpartition(secret)[0], secret, ""


def _spellings(secret: str) -> Iterator[str]:
    """As programs print it: in JSON, in Python, in a URL or out of one, and a line at a time."""
    forms = (
        json.dumps(secret)[1:-1],
        repr(secret)[1:-1],
        quote(os.fsencode(secret), safe=""),
        unquote(secret),
    )
    yield from (form for form in (secret, *forms) if len(form) >= MIN_LENGTH)
    yield from (line for line in secret.splitlines() if re.fullmatch(r"[\w+/=]{16,}", line))
