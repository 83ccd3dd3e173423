"""Compares the ledger with what the model read last, and adds up the sessions."""

from collections.abc import Sequence

from attrs import define, field, frozen

from harness.testing.crashes.model import Model
from harness.testing.crashes.plan import MOMENTS, TARGETS, Kill


@frozen
class Outcome:
    """How one session ended. `kills[n]` ended life `n` of the subject."""

    kills: Sequence[Kill]
    model: Model
    refused: Sequence[int]
    """The life in which each refused request was sent."""
    failure: str | None


@define
class Tally:
    kills: int = 0
    harmful: int = 0


@define
class Report:
    """What the kills did.

    Attributes:
        kills: The kills made.
        harmful_kills: The kills that caused any of the harm below.
        sessions: The sessions run.
        commands: The distinct commands that the model asked for.
        repeated: The commands that ran more than once.
        never_ran: The commands that the model believes it called, and that did not run.
        results_lost: The commands that ran, and whose output was not in the model's last request.
        results_doubled: The commands whose output was in that request more than once.
        refused: The requests that a provider would have rejected.
        unfinished: Why each session that did not finish ended.
        moments: The kills by their moment.
        targets: The kills by what was killed.
    """

    kills: int = 0
    harmful_kills: int = 0
    sessions: int = 0
    commands: int = 0
    repeated: int = 0
    never_ran: int = 0
    results_lost: int = 0
    results_doubled: int = 0
    refused: int = 0
    unfinished: list[str] = field(factory=list)
    moments: dict[str, Tally] = field(factory=lambda: {name: Tally() for name in MOMENTS})
    targets: dict[str, Tally] = field(factory=lambda: {name: Tally() for name in TARGETS})

    @property
    def passed(self) -> bool:
        harms = self.repeated, self.never_ran, self.results_lost, self.results_doubled, self.refused
        return not any(harms) and not self.unfinished

    def add(self, outcome: Outcome) -> None:
        self.sessions += 1
        self.refused += len(outcome.refused)
        # A later call of a job replaces an earlier one, which the subject forgot.
        asked = {call.job: call.life for call in outcome.model.ledger.calls.values()}
        blamed = {kill for job, life in asked.items() for kill in self._add_job(outcome.model, job, life)}
        blamed.update(life - 1 for life in outcome.refused)
        if outcome.failure:
            self.unfinished.append(f"session {self.sessions} {outcome.failure}")
            blamed.add(len(outcome.kills) - 1)
        for number, kill in enumerate(outcome.kills):
            self.kills += 1
            self.harmful_kills += number in blamed
            for tally in self.moments[kill.moment], self.targets[kill.target]:
                tally.kills += 1
                tally.harmful += number in blamed

    def _add_job(self, model: Model, job: int, asked_in: int) -> set[int]:
        """Count one command, and return the numbers of the kills that harmed it."""
        runs, results = model.ledger.runs(job), model.results(job)
        never_ran, lost = not runs and job in model.called, bool(runs) and not results
        self.commands += 1
        self.repeated += len(runs) > 1
        self.never_ran += never_ran
        self.results_lost += lost
        self.results_doubled += results > 1
        blamed = {run.life - 1 for run in runs[1:]}
        if never_ran or lost:
            blamed.add(max(asked_in, model.last_seen.get(job, 0)))
        if results > 1 and len(runs) == 1:
            blamed.add(asked_in)
        return blamed
