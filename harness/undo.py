"""Restores the files that `Write` and `Edit` have changed in the last turn."""

import hashlib
import os
from collections import defaultdict
from contextlib import aclosing
from pathlib import Path
from typing import Any

import trio

from harness.core.fold import apply
from harness.core.state import State
from harness.errors import InputError
from harness.methods import Submission
from harness.operations.directories import DiskOperationDirs
from harness.primitives import replaced
from harness.primitives.files import read_file_sync, restore_file
from harness.primitives.versions import FileChanged
from harness.protocols import Operation, ToolCall
from harness.records.classes import frozen
from harness.records.inputs import Input, Message, Note
from harness.records.log import ModelResponse, ToolCallStatus
from harness.records.operations import Transition
from harness.session import Session

_FILE_TYPES = ("write", "edit")
_READERS = ("ViewImage", "Read", "SkillUse", "Peek", "Cancel", "Recall")


@frozen
class Undone:
    """What `undo` did. Paths inside the workspace are relative to it."""

    restored: tuple[str, ...] = ()
    """The files that have their earlier content again."""
    removed: tuple[str, ...] = ()
    """The files that the turn had created."""
    left: tuple[str, ...] = ()
    """A sentence for each change that could not be undone."""

    @property
    def text(self) -> str:
        """The same, as lines for a person to read."""
        lines = [*(f"Restored {p}." for p in self.restored), *(f"Removed {p}." for p in self.removed)]
        return "\n".join([*(lines or ["No file was restored."]), *self.left])


async def undo(session: Session[Any]) -> Undone:
    """Restore the files that `Write` and `Edit` have changed in the last turn.

    A message that arrives while the model or a foreground call is at work joins the turn. Any other message
    begins a new one.

    A file that has changed since is left as it is. If any file is restored, the model reads of it with the
    next message. A second call changes nothing more. Once files are being restored, a cancellation waits.

    Args:
        session: An open session that is at rest.

    Returns:
        What was restored, and what could not be.

    Raises:
        InputError: The session is still working.
    """
    if session.snapshot.status == "working":
        raise InputError("the session is still working: let it finish, or interrupt it, before an undo")
    writes, others = await _last_turn(session) if session.snapshot.seq else ({}, [])
    with trio.CancelScope(shield=True):
        done = await trio.to_thread.run_sync(_restore_all, writes, others, session.runtime.config.workspace)
        if done.restored or done.removed:
            note = f"[harness] The user undid your file changes of the last turn.\n{done.text}"
            await session.submit(Submission(Note(note)))
    return done


async def _last_turn(session: Session[Any]) -> tuple[dict[str, bool], list[str]]:
    """The keys of the writes that started, with whether each completed, and the other tools that ran."""
    names: dict[str, str] = {}
    operations: dict[str, Operation] = {}
    started: dict[str, bool] = {}
    state = State()
    async with aclosing(session.runtime.store.read(session.id)) as commits:
        async for commit in commits:
            for record in commit.records:
                match record:
                    case Input(payload=Message()) if not _mid_turn(state):
                        started.clear()
                    case ModelResponse(content=content):
                        names |= {part.id: part.name for part in content if isinstance(part, ToolCall)}
                    case Operation():
                        operations[record.id] = record
                    case Transition(id=call, status="awaiting"):
                        started.setdefault(call, False)
                    case ToolCallStatus(call=call, status="completed") if call in started:
                        started[call] = True
                apply(state, record, commit.at)
    writes = {
        operations[call].key: ok for call, ok in started.items() if operations[call].type in _FILE_TYPES
    }
    others = {names[call] for call in started if operations[call].type not in _FILE_TYPES}
    return writes, sorted(others.difference(_READERS))


def _mid_turn(state: State) -> bool:
    """A background call does not count: it may run for hours, and one undo would take back all of them."""
    busy = (call.checking or (call.running and not call.background) for call in state.calls.values())
    return state.working and bool(state.turn.current or state.news or state.answer_due or any(busy))


def _restore_all(writes: dict[str, bool], others: list[str], workspace: Path) -> Undone:
    dirs, workspace = DiskOperationDirs(), workspace.resolve()
    copies = defaultdict[Path, list[tuple[Path, replaced.Replaced]]](list)
    restored, removed, left = list[str](), list[str](), list[str]()
    missing = 0
    for key, completed in writes.items():
        if record := replaced.record_in(copy := replaced.copy_of(dirs.directory(key))):
            copies[Path(record.path)].append((copy, record))
        else:
            missing += completed
    for path, changes in copies.items():
        name = str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)
        try:
            changed, problem = _restore(path, changes)
        except FileChanged:
            changed, problem = False, "it has changed since"
        except OSError as error:
            changed, problem = False, error.strerror or str(error)
        if changed:
            (restored if path.exists() else removed).append(name)
        if problem:
            left.append(f"{'Only partly' if changed else 'Not'} restored: {name}, because {problem}.")
    if missing:
        left.append(f"Not restored: {missing} of the writes and edits, of which this machine has no copy.")
    if others:
        left.append(f"Not undone: whatever {', '.join(others)} did.")
    return Undone(tuple(restored), tuple(removed), tuple(left))


def _restore(path: Path, changes: list[tuple[Path, replaced.Replaced]]) -> tuple[bool, str]:
    """Take back one file's changes, newest first. Return whether it changed, and why that stopped early."""
    if os.path.realpath(path) != str(path):
        raise FileChanged
    content = found = read_file_sync(path) if path.exists() else None
    problem = ""
    for copy, record in reversed(changes):
        before = replaced.content_in(copy) if record.links else None
        if content is not None and hashlib.sha256(content).hexdigest() == record.written:
            if not record.kept:
                problem = "its old content was unreadable or too large to keep"
                break
            content = before
        elif content != before or not record.kept:
            problem = "it has changed since" if content is found else "something else changed it in between"
            break
    first_copy, first = changes[0]
    if problem and first.kept and found == (replaced.content_in(first_copy) if first.links else None):
        return False, ""
    if content != found:
        restore_file(path, found, content)
    return content != found, problem
