"""Reads a log file or a stored session, whichever program wrote it. No error here quotes a log."""

from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

from harness.cost.entries import Log
from harness.cost.lines import records
from harness.cost.readers import claude_code, codex, own, pi
from harness.cost.readers.common import MALFORMED, Reader
from harness.errors import InputError, LogError
from harness.protocols import Store

MAX_RECORDS = 2_000_000
MAX_REQUESTS = 100_000
"""Both are for one log."""
LOOKS = 100
"""How many lines may pass before one shows which program wrote the file."""


class NotALog(InputError):
    """The file is of no format that is known here."""


def read_file(path: Path, *, quotes: bool = True) -> Log:
    """Read a log. Without `quotes`, which take most of the time, a replay would charge no recalls.

    Raises:
        InputError: The file cannot be read, is not a log, or is past a limit.
    """
    reader, unknown, damaged = None, 0, 0
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, record in enumerate(records(file), 1):
                if reader is None and isinstance(record, dict):
                    reader = _reader_for(record, path, quotes)
                if reader is None:
                    unknown, damaged = unknown + isinstance(record, dict), damaged + isinstance(record, str)
                    if number == LOOKS:
                        break
                elif isinstance(record, dict):
                    _guarded(reader.log, reader.read, record)
                    _check_size(reader.log, number, str(path))
                else:
                    reader.log.damaged += record == "damaged"
                    reader.log.torn = record == "torn"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if reader is None:
        raise NotALog(f"{path} is not a log of Claude Code, Codex, Pi or harness, as JSON Lines in UTF-8")
    reader.log.unknown += unknown
    reader.log.damaged += damaged
    reader.finish()
    return reader.log


async def read_session(
    store: Store, session: str, has_log: Callable[[str], bool] = lambda _: False, *, quotes: bool = True
) -> Log:
    """Read a stored session, as far as any damage.

    Raises:
        SessionNotFound: There is no such session.
        InputError: It is past a limit.
    """
    reader = own.Own(has_log, session, quotes=quotes)
    try:
        async with aclosing(store.read(session)) as commits:
            async for commit in commits:
                for seq, record in enumerate(commit.records, commit.seq):
                    _guarded(reader.log, reader.add, record, seq, commit.at)
                _check_size(reader.log, commit.last_seq, f"session {session}")
    except LogError:
        reader.log.damaged += 1
    reader.finish()
    return reader.log


def _reader_for(record: dict[str, Any], path: Path, quotes: bool) -> Reader | None:
    if own.recognises(record):
        return own.Own(lambda child: "/" not in child and stored_beside(path, child).is_file(), quotes=quotes)
    if codex.recognises(record):
        return codex.Codex(quotes=quotes)
    if pi.recognises(record):
        return pi.Pi(quotes=quotes)
    return claude_code.ClaudeCode(quotes=quotes) if claude_code.recognises(record) else None


def stored_beside(path: Path, session: str) -> Path:
    return path.parent / f"{session}.jsonl"


def _guarded(log: Log, read: Callable[..., None], *arguments: object) -> None:
    try:
        read(*arguments)
    except MALFORMED:
        log.damaged += 1


def _check_size(log: Log, records: int, name: str) -> None:
    if records > MAX_RECORDS or len(log.entries) > MAX_REQUESTS:
        raise InputError(f"{name} has over {MAX_RECORDS:,} records or {MAX_REQUESTS:,} requests")
