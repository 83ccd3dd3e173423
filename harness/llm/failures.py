"""Classifies provider errors, in any of their formats."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping

from attrs import evolve

from harness.records.content import Document
from harness.records.requests import Failure, FailureKind, Request

MAX_MESSAGE = 500
_MAX_READ = 4000

# The patterns are compiled by `re` when a request first fails.
_OUT_OF_CREDIT = (
    r"(?i)insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)|billing_error"
    r"|billing_(hard_limit_reached|not_active)|exceeded_current_quota|insufficient_(balance|credits?|funds)"
    r"|arrearage|\b(1113|130[89]|131[014-9]|132[01])\b"  # The numbers are Z.ai's.
)
_OUT_OF_CREDIT_WORDS = r"prepayment credits are depleted|exceeded its monthly spending cap"
"""Gemini gives these the code of any rate limit."""
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) (is )?too long"
    r"|maximum (context|prompt|model) length|context length is only|context window exceeds"
    r"|(exceeds?|(longer|larger|greater) than) (the )?([\w']+ )?context (window|size|limit|length)"
    r"|(input|prompt)( token count| length)?.{0,40}exceeds (the )?(max\w* (\w+ ){0,2}length|limit of)"
    r"|input token count.{0,40}(exceeds|only supports)|exceeded model token limit|input tokens exceed"
    r"|reduce the length of the messages|range of input length|context length of only|payload size exceeds"
    r"|.inputs. tokens \+ .max_new_tokens. must be"
)
_WINDOW = r"context length (?:is|of) (?:only )?(\d{1,9})"
_REASONING = (
    r"encrypted[_ ]content|bound to a different conversation|thought[_ ]signature|invalid .?signature.? in"
    r"|thinking.? blocks?|thinking\.signature|reasoning_(content|details)|.reasoning. item"
    r"|of type .reasoning.|item with id .rs_"
)
_IMAGES = (
    r"image_url|input_image|(invalid|unsupported|process|decode)[_ ](the |input )?image|not a multimodal"
    r"|support (for )?(image|vision|multi-?modal)|image (content|exceeds|dimensions|is not valid)"
    r"|image\.source"
)
_NO_VISION = r"image input|not support multi-?modal"
"""Local servers say this with a 500."""
_DOCUMENTS = r"\bpdfs?\b|file_data|input_file|document\.source|(part type|invalid value|variant):? .?file\b"
_GARBLED = r"tool_use_failed|output_parse_failed|json_validate_failed|malformed_function_call"
"""The model's own slip, which another sample may not repeat."""
_WAIT = r"(?i)(?:try again|retry) (?:in|after) ((?:[\d.]+ ?[a-z]+ ?){1,3})"
_DURATION = r"(?ia)(\d{1,9}(?:\.\d+)?) ?(ms|milli|s|m|h)"
_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_REFUSED = r"invalid|authentication|permission|not_found|policy|image|unsupported|content_filter"


def from_status(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """Classify an HTTP response that is not a success. `headers` must be case-insensitive."""
    text = body.decode(errors="replace")
    try:
        codes, message, _ = _parse_error(error := json.loads(text))
    except (ValueError, RecursionError):
        codes, message, error = "", text, None
    if 300 <= status < 400:
        return Failure("final", f"HTTP {status}: redirects are not followed, so correct the base URL")
    kind = _classify(status, codes, message)
    if kind in ("retryable", "final"):
        match headers.get("x-should-retry"):
            case "true" if not re.search(_OUT_OF_CREDIT, codes):
                kind = "retryable"
            case "false":
                kind = "final"
    wait = _retry_after(headers)
    if "/v1/responses" in message and "chat/completions" in message:
        message = f"use the prefix openai/ for this model, which speaks Responses. {message}"
    return Failure(
        kind,
        f"HTTP {status}: {message.strip() or codes or 'no reason given'}",
        _named_wait(error, message) if wait is None else wait,
        billable=bool(re.search(_GARBLED, codes)),
        rate_limited=kind == "retryable" and status == 429,
    )


def from_event(error: object) -> Failure:
    """Classify an error that arrives in the body of an HTTP 200 response."""
    codes, message, status = _parse_error(error)
    text = message or codes or "the reply failed with no reason given"
    kind = _classify(status, codes, message)
    limited = kind == "retryable" and (status == 429 or "rate_limit" in codes)
    return Failure(kind, text, _named_wait(error, message), rate_limited=limited)


def filter_explanation(reason: str, results: object) -> str:
    """Say that a content filter ended a reply, with the categories that Azure's `results` flag."""
    if isinstance(results, list):
        holders = [each.get("content_filter_results") for each in results if isinstance(each, dict)]
    else:
        holders = [results]
    flagged = [
        name
        for holder in holders
        if isinstance(holder, dict)
        for name, result in holder.items()
        if isinstance(result, dict) and result.get("filtered")
    ]
    return f"The provider's content filter stopped the reply ({', '.join(flagged) or reason})."


def diagnose_output_limit(overflow: Failure, limit: int) -> Failure:
    """Make an overflow final if the output limit takes up most of the window.

    Some hosts count the output limit against the window, and then compacting the history cannot help.
    """
    named = re.search(_WINDOW, overflow.message)
    if not named or limit <= (window := int(named[1])) * 3 // 4:
        return overflow
    problem = f"an output limit of {limit:,} tokens leaves too little of the window of {window:,}"
    return evolve(overflow, kind="final", message=f"{problem}: set a lower max_output_tokens")


def diagnose_document(final: Failure, status: int | None, request: Request) -> Failure:
    """Class a refusal of a file with refused images, but only if the request holds a document to drop."""
    text = final.message[:_MAX_READ].lower()
    if status not in (200, 400, 404, 415, 422) or not re.search(_DOCUMENTS, text):
        return final
    has_document = any(isinstance(part, Document) for item in request.items for part in item.content)
    return evolve(final, kind="images") if has_document else final


def sanitize(failure: Failure, name: str, secrets: Iterable[str]) -> Failure:
    """Reduce the message to one short, printable line that names the model and contains no secret."""
    text = failure.message
    for secret in sorted(secrets, key=len, reverse=True):
        # A short placeholder key such as "x" must not match inside other words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w.:-]){re.escape(secret)}(?![\w-])"
        text = re.sub(pattern, "[hidden]", text)
    text = " ".join("".join(c if c.isprintable() else " " for c in text[:_MAX_READ]).split())
    return evolve(failure, message=f"{name}: {text[:MAX_MESSAGE]}{'...' * (len(text) > MAX_MESSAGE)}")


def _parse_error(error: object) -> tuple[str, str, int | None]:
    """Return an error's codes, its message, and the HTTP status that it mentions."""
    if not isinstance(error := _unwrapped(error), dict):
        return "", str(error or ""), None
    code, details, metadata = error.get("code"), error.get("details"), error.get("metadata")
    codes = [code, error.get("type"), details.get("error_code") if isinstance(details, dict) else None]
    message = str(error.get("message") or error.get("detail") or "")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter puts the upstream message here.
        message = f"{message}: {metadata['raw']}"
    status = int(str(code)) if re.fullmatch("[45][0-9][0-9]", str(code)) else None
    named = (str(each) for each in codes if isinstance(each, str | int) and each != status)
    return " ".join(named), message, status


def _unwrapped(error: object) -> object:
    if isinstance(error, list) and error:
        error = error[0]
    return error["error"] if isinstance(error, dict) and error.get("error") else error


def _named_wait(error: object, message: str) -> float | None:
    """Return the wait in Google's `RetryInfo`, or in words such as "try again in 1m28.5s"."""
    waits = re.findall(_WAIT, message[:_MAX_READ])
    match _unwrapped(error):
        case {"details": list(details)}:
            waits[:0] = [str(d["retryDelay"]) for d in details if isinstance(d, dict) and "retryDelay" in d]
    terms = re.findall(_DURATION, waits[0][:100]) if waits else []
    return sum(float(number) * _UNITS[unit.lower()] for number, unit in terms) if terms else None


def _classify(status: int | None, codes: str, message: str) -> FailureKind:
    text = f"{codes} {message[:_MAX_READ]}".lower()
    if re.search(_OUT_OF_CREDIT, codes) or re.search(_OUT_OF_CREDIT_WORDS, text):
        return "final"
    # Checked early, because rate limit messages also mention too many tokens.
    if status == 429 or (status is None and "rate_limit" in codes):
        return "retryable"
    if re.search(_GARBLED, codes.lower()):  # Only the user's own `body` can force a call, on every attempt.
        return "final" if "tool choice is required" in text else "retryable"
    # 1261 is Z.ai's code, in any language.
    if status == 413 or "1261" in codes.split() or re.search(_OVERFLOW, text):
        return "overflow"
    if status in (None, 400, 404, 422) and re.search(_REASONING, text):
        return "reasoning"
    if (status in (None, 400, 404, 415, 422) and re.search(_IMAGES, text)) or re.search(_NO_VISION, text):
        return "images"
    if status is None:
        return "final" if re.search(_REFUSED, codes) else "retryable"
    return "retryable" if status in (408, 409) or status >= 500 else "final"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
