"""A log of any program, as the requests that it records. Nothing here holds the text of a conversation."""

from typing import Literal, NamedTuple, TypeAlias

from attrs import define, field

from harness.records.usage import Usage

Kind: TypeAlias = Literal["shell", "read", "search", "edit", "web", "subagent", "question", "mcp", "other"]
"""A tool's name comes from the log, so only its kind is ever shown."""

Role: TypeAlias = Literal["work", "poll", "wake", "recall", "failed", "summary", "refresh", "aside"]
"""Why a request was sent. An `aside` was made by a tool or the provider, outside the conversation."""


@define(eq=False)
class LoggedCall:
    kind: Kind
    arguments: int
    """Tokens, as is `result`."""
    polls: bool = False
    """Whether it only asks after an earlier call."""
    began: float = 0.0
    ended: float | None = None
    result: int = 0


class Holder(NamedTuple):
    """An item of a conversation: a result, a call's arguments, a reply's text or the user's."""

    entry: "Entry"
    letter: Literal["r", "a", "t", "u"]
    place: int = 0


@define(eq=False, repr=False, kw_only=True)
class Entry:
    """One request and its reply. Sizes are in tokens, and times in seconds."""

    key: str
    """The same in every copy of the log."""
    parent: "Entry | None" = None
    """The request whose conversation this one continues."""
    role: Role = "work"
    subagent: bool = False
    copied: bool = False
    """Whether it was paid for in another log."""
    compacted: bool = False
    """Whether a summary has replaced the history since `parent`."""
    unlogged_summary: int = 0
    """That summary's size, if the log has its text and not its usage."""
    by_tool: bool = False
    """Whether it is a sum that a tool reported, which may be a whole session with a log of its own."""
    provider: str = ""
    model: str = ""
    """As logged. It is used to find a price, and never shown."""
    usage: Usage = Usage()
    hour_writes: int = 0
    dollars: float | None = None
    """The cost, if the log gives it."""
    premium: bool = False
    """Whether it used a faster tier, which the price list lacks."""
    began: float = 0.0
    ended: float = 0.0

    fixed: int = 0
    """The instructions and tools. Only a conversation's first request has them."""
    waited: float = 0.0
    typed: int = 0
    news: list[LoggedCall] = field(factory=list)
    """The calls whose results it is the first to read."""
    early: bool = False
    """Whether other calls were still running."""
    output: int = 0
    """The reply's size. It is more than `usage` says if the log was written before the reply ended."""
    said: int = 0
    thinking: int = 0
    calls: list[LoggedCall] = field(factory=list)
    quotes: set[tuple[Holder, ...]] = field(factory=set)
    """For each distinctive name or line in its calls, the earlier items that hold it."""

    @property
    def logged_output(self) -> int:
        return self.usage.output + self.usage.reasoning


@define
class Log:
    program: Literal["claude-code", "codex", "pi", "harness"]
    entries: list[Entry] = field(factory=list)
    """In the order of the log, so a parent comes before its children."""
    unknown: int = 0
    """Records of a type that the reader does not know."""
    damaged: int = 0
    torn: bool = False
    """Whether the last line was cut short."""
    unreported: set[str] = field(factory=set)
    """The keys of requests whose usage is not in the log, such as most programs' summaries."""
    agents: set[str] = field(factory=set)
    """The ids of the agents whose requests it holds."""
    spawned: set[str] = field(factory=set)
    """The ids of the subagents that it started."""
