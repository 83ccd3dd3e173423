"""Masks secrets in text before it is logged or sent.

Masking is by form and by known value, so it is a safety net: a secret that looks like a word gets through.
Every pattern takes time in proportion to the text.
"""

import logging
import os
import re
import traceback
from collections.abc import Iterable, Mapping

MASK = "[masked]"
MIN_LENGTH = 8
"""A shorter value, such as "true" or "1", would mask ordinary text."""

_WORDS = r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|(?:api|access|private|secret|account)[_-]?key"
_SECRET_NAME = re.compile(rf"(?i)(?!(?:OLD)?PWD$).*(?:{_WORDS}|_key|_pass)")
_URL_PASSWORD = re.compile(r"(://[^\s:/]{0,256}:)(?!\d{1,5}/)(?:[^\s/'\"]{1,256}|\S{1,256}?)(?=@[\w\[/])")
_LABELLED = re.compile(
    rf"""(?ix)
    ( (?: {_WORDS} | [?&](?:key|sig|signature|x-amz-signature) ) ["']? (?: = | [ ]?[:=][ ]? (?=["']) )
    | (?: pass(?:word|wd|phrase) | api[_-]?key ) :[ ]? (?=\S*[^\sa-z.,])
    | (?: token | secret ) :[ ]? (?=[\w.+/=-]{{16}})
    | authorization ["']? [ ]? [:=,] [ ]? (?: b?["'] )? (?: bearer | basic | token ) [ ]
    | \b bearer [ ] (?=[\w.+/=-]{{16}})
    )
    (?: "[^"\n]{{1,4096}}" | '[^'\n]{{1,4096}}' | [^\s"'&;,)}}=][^\s"'&;,)}}]* )
    """
)
_KNOWN_FORMS = re.compile(
    r"""(?x)
    (?<![\w-]) (?: sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,}
    | glpat-[\w-]{20,} | xox[a-z]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16}\b | AIza[\w-]{35} | hf_[A-Za-z0-9]{30,}
    | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]* )
    | -----BEGIN[A-Z ]{0,20}PRIVATE[ ]KEY----- (?s:.*?) (?: -----END[A-Z ]{0,20}PRIVATE[ ]KEY----- | \Z )
    """
)


def mask(text: str) -> str:
    """Mask the secrets of this process's environment, and all that looks like a secret.

    That is a password in a URL, a value with a label such as `password=` or `Authorization:`, a private key,
    and a token in a well-known form. Labels also occur in source code, so this suits error messages.
    """
    text = _KNOWN_FORMS.sub(MASK, mask_values(text, secrets_in(os.environ)))
    return _LABELLED.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))


def log_traceback(what: str, error: BaseException) -> None:
    """Log a tool's traceback as masked text. With `exc_info`, handlers would get its secrets."""
    text = "".join(traceback.format_exception(error)).rstrip()
    logging.getLogger("harness.tools").error("%s\n%s", what, mask(text))


def mask_values(text: str, secrets: Iterable[str]) -> str:
    """Mask each of these values, and nothing else."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """Return the values of the variables with names such as `GITHUB_TOKEN`, and the passwords in URLs."""
    found = {value for name, value in environment.items() if _SECRET_NAME.fullmatch(name)}
    for value in environment.values():
        found.update(match[0].removeprefix(match[1]) for match in _URL_PASSWORD.finditer(value))
    return {each for each in found if len(each) >= MIN_LENGTH}
