"""Turns a log's entries into workloads: the work that was done, without what its program's policy added."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import takewhile

from attrs import define, evolve, field, frozen

from harness.cost.entries import Entry, Holder, Log, LoggedCall
from harness.cost.workload import MAX_CALLS, MAX_TOKENS, Call, Reuse, Step, Workload, WorkloadError

MAX_RUN, LEAD_IN = 1000, 300
"""A longer conversation is replayed in runs, each after some of the requests before it. A replay's time and
memory grow faster than its length."""
MAX_QUOTES = 64
"""For one step. Those with the fewest holders are kept, since they are the first to leave the view."""
DAY = 24 * 3600.0
_ASIDES = ("summary", "refresh", "aside")


@define(eq=False)
class Run:
    """Requests that continue each other on one model, and that no other log has paid for."""

    fixed: int
    """The tokens of its conversation's instructions and tools."""
    entries: list[Entry] = field(factory=list)
    asides: list[Entry] = field(factory=list)
    """The summaries and refreshes among them, which a replay replaces with its own."""
    cold: bool = False
    """Whether it begins with a change of model, which leaves the cache behind."""
    last: bool = False
    """Whether the main agent's conversation ends with it."""

    def lead_in(self) -> list[Entry]:
        before: list[Entry] = []
        entry = self.entries[0]
        while entry.parent and len(before) < LEAD_IN:
            before.append(entry := entry.parent)
        return before[::-1]


def runs(log: Log, model_of: Callable[[Entry], Hashable]) -> list[Run]:
    found: list[Run] = []
    run_of: dict[Entry | None, Run] = {}
    fixed: dict[Entry | None, int] = {None: 0}
    final = None
    for entry in log.entries:
        fixed[entry] = entry.fixed or fixed.get(entry.parent, 0)
        run = run_of.get(entry.parent)
        if entry.copied or entry.role == "aside":
            continue
        if entry.role in _ASIDES:
            (run.asides if run else []).append(entry)
            continue
        cold = bool(entry.parent and entry.model and model_of(entry.parent) != model_of(entry))
        if cold or not run or run.entries[-1] is not entry.parent or len(run.entries) == MAX_RUN:
            found.append(run := Run(0, cold=cold))
        run.entries.append(entry)
        run.fixed, run_of[entry] = fixed[entry], run
        final = final if entry.subagent else run
    if final:
        final.last = True
    return [run for run in found if any(entry.role == "work" for entry in run.entries)]


def until_compaction(log: Log) -> Log:
    """The main agent's requests before its first summary."""
    main = (entry for entry in log.entries if not entry.subagent)
    early = takewhile(lambda entry: not entry.compacted and entry.role != "summary", main)
    return evolve(log, entries=list(early), spawned=set(), unreported=set())


def whole(log: Log, name: str) -> Workload:
    """The conversation that a log ends in, as one workload."""
    work = [entry for entry in log.entries if entry.role == "work"]
    entry, path = next((each for each in reversed(work) if each.subagent == work[0].subagent), None), []
    while entry:
        path.append(entry)
        entry = entry.parent
    if not path:
        raise WorkloadError(f"{name} has no answered turn")
    try:
        return workload(max(each.fixed for each in path), path[::-1])
    except ValueError as error:
        raise WorkloadError(f"{name} cannot be a workload: {error}") from error


def workload(fixed: int, path: Sequence[Entry]) -> Workload:
    """Each entry of `path` continues the one before. Raises `ValueError` past a workload's limits."""
    places = _Places.of(path)
    steps, reuse = list[Step](), list[Reuse]()
    typed, waited, read = 0, 0.0, set[int]()
    for entry in path:
        typed, waited = typed + entry.typed, waited + entry.waited
        read.update(places.numbers[call] for call in entry.news if call in places.numbers)
        if entry.role != "work":
            continue
        calls, output = entry.calls[:MAX_CALLS], min(entry.output, MAX_TOKENS)
        needs = tuple(sorted(read)) if entry.early and calls and steps and not typed else None
        steps.append(
            Step(
                user_wait_s=_seconds(waited) if needs is None else 0,
                user_tokens=min(typed, MAX_TOKENS),
                model_s=_seconds(entry.ended - entry.began),
                output_tokens=output,
                reasoning_tokens=min(output, entry.usage.reasoning),
                calls=tuple(map(places.call, calls)),
                needs=needs,
            )
        )
        arguments = tuple(min(call.arguments, output) for call in calls)
        reuse.append(Reuse(min(entry.thinking, output), arguments, places.quotes(entry)))
        typed, waited, read = 0, 0.0, set()
    return Workload(fixed, tuple(steps), tuple(reuse))


@frozen
class _Places:
    """Where each entry and call of a path is in its workload. A poll becomes part of the call before it."""

    steps: dict[Entry, int] = field(factory=dict)
    numbers: dict[LoggedCall, int] = field(factory=dict)
    polled: dict[Entry, Holder] = field(factory=dict)
    ends: dict[LoggedCall, float] = field(factory=dict)
    more: Counter[LoggedCall] = field(factory=Counter)

    @classmethod
    def of(cls, path: Sequence[Entry]) -> "_Places":
        places, latest = cls(), None
        for entry in path:
            if entry.role == "work":
                places.steps[entry] = len(places.steps)
                for place, call in enumerate(entry.calls[:MAX_CALLS]):
                    places.numbers[call], latest = len(places.numbers), Holder(entry, "r", place)
            elif entry.role == "poll" and latest:
                places.polled[entry], call = latest, latest.entry.calls[latest.place]
                places.ends[call] = max(poll.ended or entry.ended for poll in entry.calls)
                places.more[call] += sum(poll.result for poll in entry.calls)
        return places

    def call(self, call: LoggedCall) -> Call:
        ended = self.ends.get(call) or call.ended or call.began
        return Call(_seconds(ended - call.began), min(call.result + self.more[call], MAX_TOKENS))

    def quotes(self, entry: Entry) -> tuple[tuple[str, ...], ...]:
        named = {tuple(dict.fromkeys(self._names(holders))) for holders in entry.quotes} - {()}
        return tuple(sorted(named, key=lambda names: (len(names), names))[:MAX_QUOTES])

    def _names(self, holders: Sequence[Holder]) -> Iterator[str]:
        for holder in holders:
            entry, letter, place = self.polled.get(holder.entry, holder)
            if entry in self.steps and place < MAX_CALLS:
                yield f"{letter}{self.steps[entry]}.{place}"


def _seconds(seconds: float) -> float:
    """No cache outlives a day, and a clock may have been set back."""
    return round(min(max(seconds, 0), DAY), 3)
