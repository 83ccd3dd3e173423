"""The records that a trial leaves in its folder, and the outcome that they add up to."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import frozen

Outcome: TypeAlias = Literal["passed", "failed", "refused", "limit", "outage", "broken"]
"""How a trial ended. An `outage` and a `broken` task say nothing of the model, and count in no average."""
UNSCORED = ("outage", "broken")


@frozen
class Start:
    """The workspace is ready, for this task and this configuration."""

    identity: Mapping[str, str]


@frozen(kw_only=True)
class Attempt:
    """The session has ended. Only after an outage is it opened again."""

    ending: Outcome | Literal["answered"]
    reason: str = ""
    answer: str = ""
    cost: float | None = 0.0
    tokens: int = 0
    turns: int = 0
    seconds: float = 0.0
    lost: float = 0.0
    """The seconds that went to retrying the provider, which `seconds` leaves out."""
    summaries: int = 0
    maskings: int = 0
    recalls: int = 0
    tries: int = 0
    """How often the session has been taken to an end."""


@frozen
class Verdict:
    """The verifier has run."""

    tests: str
    """The digest of the tests that gave this verdict."""
    passed: bool | None
    """`None` if the tests could not judge the answer."""
    reason: str
    doubtful: bool = False
    """Whether this failure is the verifier's own, unless another trial shows that it can pass."""
    cut_short: bool = False
    """Whether the verifier ran out of time or was killed, which the code under test can cause."""
    timeout: float = 0.0
    """The seconds that the verifier was allowed."""

    def stands(self, tests: str, timeout: float) -> bool:
        """Whether the verifier would say the same with these tests and this timeout."""
        return tests == self.tests and not (self.cut_short and timeout > self.timeout)


@frozen(kw_only=True)
class Trial:
    """One try of one configuration at one task."""

    configuration: str
    task: str
    number: int
    """Which repeat this is, from 1."""
    outcome: Outcome
    reason: str
    """Why the trial did not pass."""
    cost: float | None
    """In dollars; `None` if the model's prices are unknown."""
    tokens: int
    turns: int
    seconds: float
    """The session's time at work, without set-up, tests, and retries of the provider."""
    summaries: int
    """How often the context was replaced by a summary."""
    maskings: int
    """How often old results were masked."""
    recalls: int
    """How often the model called `Recall`."""
    folder: str
    """The trial's folder, relative to the output directory."""


def outcome_of(attempt: Attempt, verdict: Verdict | None, *, passable: bool) -> tuple[Outcome, str]:
    """Return an outcome and its reason. `passable` says whether any trial has passed the task's tests."""
    if attempt.ending != "answered":
        return attempt.ending, attempt.reason
    assert verdict
    if verdict.passed is None or (verdict.doubtful and not passable):
        return "broken", verdict.reason
    return "passed" if verdict.passed else "failed", verdict.reason
