"""Masks secrets in text before it is logged or sent.

Masking is by form and by known value, so it is a safety net: a secret that looks like a word gets through.
Every pattern takes time in proportion to the text.
"""

import logging
import re
import traceback

from harness.util.variables import MASK, URL_PASSWORD, mask_variables

_WORDS = r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|(?:api|access|private|secret|account)[_-]?key"
_LABELLED = rf"""(?ix)
    ( (?: {_WORDS} | [?&](?:key|sig|signature|x-amz-signature) ) ["']? (?: = | [ ]?[:=][ ]? (?=["']) )
    | (?: pass(?:word|wd|phrase) | api[_-]?key ) :[ ]? (?=\S*[^\sa-z.,])
    | (?: token | secret ) :[ ]? (?=[\w.+/=-]{{16}})
    | authorization ["']? [ ]? [:=,] [ ]? (?: b?["'] )? (?: bearer | basic | token ) [ ]
    | \b bearer [ ] (?=[\w.+/=-]{{16}})
    )
    (?: "[^"\n]{{1,4096}}" | '[^'\n]{{1,4096}}' | [^\s"'&;,)}}=][^\s"'&;,)}}]* )
    """
_KNOWN_FORMS = r"""(?x)
    (?<![\w-]) (?: sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,}
    | glpat-[\w-]{20,} | xox[a-z]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16}\b | AIza[\w-]{35} | hf_[A-Za-z0-9]{30,}
    | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]* )
    | -----BEGIN[A-Z ]{0,20}PRIVATE[ ]KEY----- (?s:.*?) (?: -----END[A-Z ]{0,20}PRIVATE[ ]KEY----- | \Z )
    """


def mask(text: str) -> str:
    """Mask the secrets of this process's environment, and all that looks like a secret.

    That is a password in a URL, a value with a label such as `password=` or `Authorization:`, a private key,
    and a token in a well-known form. Labels also occur in source code, so this suits error messages.
    """
    text = re.sub(_KNOWN_FORMS, MASK, mask_variables(text))
    return re.sub(_LABELLED, rf"\1{MASK}", URL_PASSWORD.sub(rf"\1{MASK}", text))


def log_traceback(what: str, error: BaseException) -> None:
    """Log a tool's traceback as masked text. With `exc_info`, handlers would get its secrets."""
    text = "".join(traceback.format_exception(error)).rstrip()
    logging.getLogger("harness.tools").error("%s\n%s", what, mask(text))
