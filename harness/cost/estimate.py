"""What logged work would cost under each policy."""

from collections import Counter
from collections.abc import Callable

from attrs import define, evolve, field, frozen

from harness import HarnessError, Settings, Usage
from harness.cost import shaping
from harness.cost.billing import Total, Trace, bill
from harness.cost.entries import Entry, Log
from harness.cost.ledger import Amounts, amounts
from harness.cost.pricing import Listed, model_of
from harness.cost.replay import BLOCKING, Loop, replay
from harness.cost.sample import Sample
from harness.cost.sheets import Sheet
from harness.cost.workload import Workload, WorkloadError
from harness.llm.prices import cost


@frozen
class Piece:
    """A run of requests, ready to replay."""

    workload: Workload | None
    """`None` if the run is past a workload's limits."""
    since: int
    """The steps before this one only set the scene."""
    model: Listed
    cold: bool
    last: bool
    requests: int
    recorded: float


@define
class Outcome:
    dollars: float = 0.0
    requests: float = 0.0
    spent_on: Amounts = field(factory=amounts)

    def add(self, total: Total, times: float) -> None:
        self.dollars += total.dollars * times
        self.requests += total.requests * times
        for purpose, dollars in total.spent_on.items():
            self.spent_on[purpose] += dollars * times


@define
class Estimate:
    """Every figure stands for the same `recorded.requests` requests, of which `replayed` were replayed."""

    recorded: Outcome
    """The logged tokens, at the prices of the replay."""
    policies: dict[str, Outcome]
    models: list[str]
    replayed: int
    failed: int
    sampled: bool


class Estimator:
    """Gathers runs from logs, and replays up to about `budget` requests of them.

    Args:
        model: The model to replay on. By default, each run's own.
    """

    def __init__(self, budget: int, model: Listed | None = None, default: Settings | None = None) -> None:
        self._sample = Sample[Piece](budget)
        self._model, self._default = model, default or Settings()
        self._recorded = Outcome()
        self._models: Counter[str] = Counter()

    @property
    def requests(self) -> int:
        """How many of the logs' requests `finish` will replay."""
        return sum(piece.requests for piece, _ in self._sample)

    def add(self, log: Log) -> None:
        for run in shaping.runs(log, lambda entry: self._model or model_of(entry)):
            self._offer(run)

    def _offer(self, run: shaping.Run) -> None:
        first = next(entry for entry in run.entries if entry.role == "work")
        entries = [entry for entry in (*run.entries, *run.asides) if entry.usage.total]
        if not entries or (model := self._model or model_of(first)) is None:
            return
        lead_in = run.lead_in()
        recorded = sum(_repriced(entry, model) for entry in entries)

        def piece() -> Piece:
            try:
                workload = shaping.workload(run.fixed, lead_in + run.entries)
            except ValueError:
                workload = None
            since = sum(entry.role == "work" for entry in lead_in)
            return Piece(workload, since, model, run.cold, run.last, len(entries), recorded)

        self._recorded.dollars += recorded
        self._recorded.requests += len(entries)
        self._models[model.name] += len(entries)
        self._sample.offer(first.key, recorded + 1e-6, len(lead_in) + len(run.entries), piece)

    def finish(self, done: Callable[[int], None] = lambda _: None) -> Estimate:
        """Replay the sample. Pieces that cannot be replayed are left out of every figure."""
        recorded, replayed, failed, stands_for = evolve(self._recorded), 0, 0, 0.0
        bills: list[tuple[dict[str, Total], float]] = []
        for piece, times in self._sample:
            try:
                bills.append((_bills(piece, self._default), times))
                replayed, stands_for = replayed + piece.requests, stands_for + piece.recorded * times
            except (HarnessError, WorkloadError):
                failed += piece.requests
                recorded.dollars -= piece.recorded
                recorded.requests -= piece.requests
            done(piece.requests)
        scale = 1 if self._sample.complete or not stands_for else recorded.dollars / stands_for
        policies: dict[str, Outcome] = {}
        for each, times in bills:
            for name, total in each.items():
                policies.setdefault(name, Outcome()).add(total, times * scale)
        models = [name for name, _ in self._models.most_common()]
        return Estimate(recorded, policies, models, replayed, failed, not self._sample.complete)


def _repriced(entry: Entry, model: Listed) -> float:
    """On another model, whatever the cache missed is written to it, for its shorter lifetime."""
    usage, prices = entry.usage, model.prices(entry.usage.prompt)
    assert prices
    output = max(entry.output, entry.logged_output)
    if model == model_of(entry):
        return cost(prices, evolve(usage, output=output, reasoning=0), entry.hour_writes)
    return cost(prices, Usage(0, usage.cached, usage.prompt - usage.cached, output))


def _bills(piece: Piece, default: Settings) -> dict[str, Total]:
    sheet = piece.model.sheet()
    held_open = Loop(default, ending="never closed" if piece.last else "closed at the end")
    blocking = _trace(piece, evolve(BLOCKING, window=sheet.window), None)
    loops = {
        "default": held_open,
        "default-run": Loop(default, ending="closed at each rest"),
        "economy": evolve(held_open, settings=Settings.preset("economy")),
    }
    lifetimes = (bill(blocking, sheet, lifetime, since=piece.since) for lifetime in sheet.write)
    return {
        "blocking": min(lifetimes, key=lambda total: total.dollars),
        **{name: bill(_trace(piece, loop, sheet), sheet, since=piece.since) for name, loop in loops.items()},
    }


def _trace(piece: Piece, loop: Loop, sheet: Sheet | None) -> Trace:
    """A log that ends in calls does not say what followed, so only refreshes count after the last step."""
    if piece.workload is None:
        raise WorkloadError("it is too large")
    trace, steps = replay(piece.workload, loop, sheet), len(piece.workload.steps)
    requests = [
        sent for sent in trace.requests if sent.step < steps or (piece.last and sent.purpose == "refresh")
    ]
    first = next(
        (index for index, sent in enumerate(requests) if sent.step >= piece.since and sent.output), None
    )
    if piece.cold and first is not None:
        requests[first] = evolve(requests[first], shared=0)
    return evolve(trace, requests=requests)
