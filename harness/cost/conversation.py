"""Builds the entries of one conversation from what a reader finds, and measures text as it passes."""

from collections.abc import Iterator

from harness.cost.entries import Entry, Holder, Kind, Log, LoggedCall, Role
from harness.cost.quotes import Quotes
from harness.records.text import count_tokens

_TOOLS: dict[Kind, str] = {
    "shell": "bash bashoutput taskoutput killshell powershell shell shell_command local_shell exec_command "
    "write_stdin exec wait",
    "read": "read notebookread read_file view_image viewimage",
    "search": "grep glob ls find grep_files list_dir",
    "edit": "edit write multiedit notebookedit apply_patch",
    "web": "webfetch websearch",
    "subagent": "task agent subagent spawn_agent wait_agent send_input close_agent",
    "question": "askuserquestion exitplanmode request_user_input",
}
_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}


def kind_of(tool: str) -> Kind:
    return "mcp" if tool.startswith("mcp__") else _KINDS.get(tool.lower(), "other")


def strings_in(value: object) -> Iterator[str]:
    """The values of a call's arguments, without JSON's escapes."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)
    elif isinstance(value, str):
        yield value


class Conversation:
    """The main agent's conversation, or one subagent's.

    Attributes:
        tip: The entry that the next request continues. A reader moves it when the log branches.
        compacted: Whether a summary has replaced the history since `tip`.
    """

    def __init__(self, log: Log, *, subagent: bool = False, quotes: bool = True) -> None:
        self.tip: Entry | None = None
        self.compacted = False
        self.subagent = subagent
        self._log = log
        self._quotes = Quotes() if quotes else None
        self._calls: dict[str, tuple[LoggedCall, Holder]] = {}
        self._next = Entry(key="")
        """Gathers what the next request will read."""

    def told(self, text: str, at: float, *, extra: int = 0) -> None:
        """Add a message from the user, with `extra` tokens that are not in its text."""
        self._next.typed += count_tokens(text) + extra
        self._next.began = max(self._next.began, at)
        self._remember(Holder(self._next, "u"), text)

    def summarised(self, summary: str, at: float) -> None:
        """Replace the history with a summary whose request is not in the log."""
        self.compacted, self._next.unlogged_summary = True, count_tokens(summary)
        self.told("", at)

    def request(self, key: str, at: float) -> Entry:
        """Begin a reply, which was first heard of at `at`."""
        entry, self._next = self._next, Entry(key="")
        entry.key, entry.parent, entry.subagent, entry.ended = key, self.tip, self.subagent, at
        entry.began = entry.began or (self.tip.ended if self.tip else at)
        entry.compacted, self.compacted, self.tip = self.compacted, False, entry
        self._log.entries.append(entry)
        return entry

    def aside(self, key: str, role: Role, at: float) -> Entry:
        """Add a request that later ones do not continue."""
        entry = Entry(key=key, parent=self.tip, role=role, subagent=self.subagent, began=at, ended=at)
        self._log.entries.append(entry)
        return entry

    def said(self, entry: Entry, text: str) -> None:
        entry.said += count_tokens(text)
        self._remember(Holder(entry, "t"), text)

    def called(self, entry: Entry, call_id: str, tool: str, arguments: object) -> LoggedCall:
        text, place = "\n".join(strings_in(arguments)), len(entry.calls)
        call = LoggedCall(kind_of(tool), count_tokens(text) + _CALL_TOKENS)
        entry.calls.append(call)
        self._calls[call_id] = call, Holder(entry, "r", place)
        if self._quotes:
            entry.quotes.update(self._quotes.quoted_by(entry, text))
        self._remember(Holder(entry, "a", place), text)
        return call

    def returned(self, call_id: str, text: str, at: float, *, extra: int = 0) -> None:
        """Add a call's result. One whose call is not in the log counts as a message."""
        if call_id not in self._calls:
            return self.told(text, at, extra=extra)
        call, holder = self._calls.pop(call_id)
        call.ended, call.result = at, count_tokens(text) + extra
        self._next.news.append(call)
        self._next.began = max(self._next.began, at)
        return self._remember(holder, text)

    def _remember(self, holder: Holder, text: str) -> None:
        if self._quotes:
            self._quotes.add(holder, text)


_CALL_TOKENS = 14
"""A call's name, its arguments' names and its punctuation."""
