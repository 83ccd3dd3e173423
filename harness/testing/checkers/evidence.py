"""The input of a checker: one session's log and, in a simulation, the observations.

The core is used only to replay requests and states. The expected values are computed from the records, with
none of the core's code.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar, cast

from attrs import define, evolve, field, frozen

from harness.core.policies import ContextBuilder
from harness.core.requests import replay_requests
from harness.records.inputs import Heartbeat, Input, Message
from harness.records.log import Commit, Fork, ModelResponse, Notice, Record, ToolCallStatus, Turn
from harness.records.requests import Item, Request
from harness.testing.checkers.observations import Observation
from harness.testing.spec.session import Build, Session

S = TypeVar("S", bound=Observation)
R = TypeVar("R")

ENDINGS = ("completed", "failed", "canceled", "refused")


@frozen(eq=False)
class ReplayedRequest:
    """A turn, and the request that a replay builds for it."""

    seq: int
    turn: Turn
    head: Request
    """The request without its items."""
    prefix: list[Item]
    """One list for all the regular turns that extend each other, so that memory stays linear."""
    size: int
    extends: bool
    """Whether the last regular request is a prefix of this one."""

    @property
    def request(self) -> Request:
        return evolve(self.head, items=tuple(self.prefix[: self.size]))


@define(slots=False, eq=False)
class Evidence:
    """The input of a checker: one session's log and, in a simulation, the observations."""

    session: str
    """The session's id."""
    commits: Sequence[Commit]
    """The session's log."""
    observations: Sequence[Observation] = ()
    """The observations of this session and of the process, in order. Empty for a real log."""
    builder: ContextBuilder | None = None
    """The context builder to replay with."""
    blobs: Mapping[str, bytes] = field(factory=dict)
    """The images that the simulation made, by hash."""
    lost_blobs: Sequence[str] = ()
    """Images that the log names and the store lacks."""
    unfinished: bool = True
    """Whether the session may be mid-work. If false, it had time to come to rest."""
    others: Mapping[str, "Evidence"] = field(factory=dict, repr=False)
    """Every session of the simulation, by id."""
    surroundings: Sequence[Observation] = field(default=(), repr=False)
    """Every observation of the simulation, of all its sessions and processes."""
    _computed: dict[object, object] = field(factory=dict, init=False, repr=False)

    def seen(self, kind: type[S]) -> list[S]:
        """Return the observations of one class."""
        return [each for each in self.observations if isinstance(each, kind)]

    def logged(self, kind: type[R]) -> list[tuple[int, R]]:
        """Return the records of one class, each with its sequence number."""
        return [(seq, record) for seq, record in self.records if isinstance(record, kind)]

    @cached_property
    def records(self) -> list[tuple[int, Record]]:
        """Every record, as a pair of its sequence number and the record."""
        return [each for commit in self.commits for each in enumerate(commit.records, commit.seq)]

    @cached_property
    def inherited(self) -> int:
        """The last sequence number copied from a parent, or 0. Operations are not copied."""
        return max((seq for seq, _ in self.logged(Fork)), default=0)

    @property
    def replayed_requests(self) -> list[ReplayedRequest]:
        """Each turn with its request, as far as the log can be replayed."""
        return self._replay[0]

    @property
    def requests(self) -> Iterator[Request]:
        """Each turn's request, as a replay builds it."""
        return (each.request for each in self.replayed_requests)

    @property
    def replay_error(self) -> Exception | None:
        """The error that ended the replay early, if any."""
        return self._replay[1]

    @property
    def build(self) -> Build:
        """The context builder, as a function."""
        return self.builder.build if self.builder else tuple

    @cached_property
    def specified_error(self) -> Exception | None:
        """The error that keeps the specification from reading the log, if any."""
        try:
            for _ in Session().follow(self.commits):
                pass
        except Exception as error:  # As in `_replay`.
            return error
        return None

    def once(self, compute: "Callable[[Evidence], R]") -> R:
        """Return `compute(self)`, which is computed once for all the checkers that ask."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return cast(R, self._computed[compute])

    def with_news(self) -> Iterator[tuple[int, Record, list[Record]]]:
        """Each record, and the news that is undelivered after it. The list is reused."""
        news: list[Record] = []
        carried: dict[int, int] = {}
        placeholders: set[str] = set()
        for seq, record in self.records:
            match record:
                case Input(payload=Message() | Heartbeat()) | Notice():
                    news.append(record)
                case ToolCallStatus(call=call, status="running"):
                    placeholders.add(call)
                case ToolCallStatus(call=call, status=status, background=background):
                    if status in ENDINGS or (
                        status == "accepted" and background and call not in placeholders
                    ):
                        news.append(record)
                case Turn(id=turn, summarise=None):
                    carried = {turn: len(news)}
                case ModelResponse(turn=turn, stop="end" | "length" | "refusal"):
                    del news[: carried.pop(turn, 0)]
            yield seq, record, news

    @cached_property
    def _replay(self) -> tuple[list[ReplayedRequest], Exception | None]:
        replayed: list[ReplayedRequest] = []
        prefix: list[Item] = []
        last: Request | None = None
        try:
            requests = replay_requests(self.commits, self.builder)
            for request, (seq, turn) in zip(requests, self.logged(Turn), strict=True):
                extends, items = last is None or extends_request(request, last), request.items
                if turn.summarise:
                    own = list(items)
                else:
                    own = prefix = prefix if extends else []
                    prefix += items[len(prefix) :]
                    last = request
                replayed.append(
                    ReplayedRequest(seq, turn, evolve(request, items=()), own, len(items), extends)
                )
        except Exception as error:  # A log that no session wrote can break the fold in any way.
            return replayed, error
        return replayed, None


def extends_request(request: Request, earlier: Request) -> bool:
    def fixed(each: Request) -> object:
        return each.model, each.instructions, each.tools, each.cache_key

    return fixed(request) == fixed(earlier) and request.items[: len(earlier.items)] == earlier.items
