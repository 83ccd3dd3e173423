"""One checker for each guarantee. A checker takes `Evidence` and yields a line for each breach."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import TypeAlias

from attrs import frozen

from harness.errors import LogError, StorageError
from harness.logs.snapshots import stored_snapshot
from harness.protocols import Commit, ContextBuilder, Store
from harness.records.log import attachments_in
from harness.testing.checkers.control import answers_are_typed, calls_run_as_logged, secrets_stay_hidden
from harness.testing.checkers.decisions import exact_decisions, on_time, true_replies
from harness.testing.checkers.delivery import input_once, no_idle_turn, progress, result_once
from harness.testing.checkers.evictions import nothing_forgotten
from harness.testing.checkers.evidence import Evidence
from harness.testing.checkers.exact import exact_requests, exact_results
from harness.testing.checkers.hosts import hosts_do_as_told, true_times
from harness.testing.checkers.operations import commit_before_effect, effect_once, legal_transitions
from harness.testing.checkers.outcomes import done_means_answered, work_survives
from harness.testing.checkers.reading import documents_are_read, history_is_read, readers_miss_nothing
from harness.testing.checkers.requests import replay_equal, stable_prefix, valid_request
from harness.testing.checkers.snapshots import SnapshotSeen, snapshot_equal
from harness.testing.checkers.storage import append_only, durable_ack, single_writer
from harness.testing.checkers.subagents import decisions_come_from_above, subagents_are_counted

Checker: TypeAlias = Callable[[Evidence], Iterable[str] | None]

CHECKERS: Sequence[Checker] = (
    append_only,
    durable_ack,
    input_once,
    result_once,
    commit_before_effect,
    effect_once,
    legal_transitions,
    replay_equal,
    stable_prefix,
    valid_request,
    no_idle_turn,
    single_writer,
    progress,
    work_survives,
    done_means_answered,
    nothing_forgotten,
    exact_requests,
    exact_results,
    true_replies,
    exact_decisions,
    on_time,
    calls_run_as_logged,
    secrets_stay_hidden,
    answers_are_typed,
    subagents_are_counted,
    decisions_come_from_above,
    readers_miss_nothing,
    history_is_read,
    documents_are_read,
    snapshot_equal,
    hosts_do_as_told,
    true_times,
)

SHOWN_BY_A_LOG = {
    "append_only": "the store finds no damage, and no record is missing",
    "input_once": "each input is logged once, and each message is delivered once",
    "result_once": "each call that ended has one result, which is delivered once",
    "commit_before_effect": "a call's status and its operation are one commit, and approvals come first",
    "effect_once": "keys are unique, and nothing that is unsafe to repeat is taken up again",
    "legal_transitions": "every status follows from the one before",
    "replay_equal": "the log replays, and its images are stored",
    "stable_prefix": "each request extends the last, unless the log says why not",
    "valid_request": "the rules of all three protocols accept the requests",
    "no_idle_turn": "every regular turn carries news",
    "progress": "it never closed as done with work left",
    "work_survives": "no call is canceled without a stop, a cancel, a denial or a budget",
    "done_means_answered": "it closed as done only after a whole answer",
    "nothing_forgotten": "only results are masked, and what is recalled is what was logged",
    "exact_requests": "each turn replays to the request that the specification gives",
    "exact_results": "the log replays to the result that the specification gives",
    "snapshot_equal": "its snapshot and the tail give the state of a full replay",
}
NEEDS_A_WITNESS = {
    "durable_ack": "a log does not show what was acknowledged",
    "single_writer": "a log does not show who held it",
}


@frozen
class Breach:
    """One violation of a guarantee in one session."""

    guarantee: str
    session: str
    message: str

    def __str__(self) -> str:
        return f"{self.guarantee}: session {self.session}: {self.message}"


@frozen
class Audit:
    """The result of `audit`."""

    breaches: tuple[Breach, ...]
    checked: Mapping[str, str]
    """For each checked guarantee, the part that a log can show."""
    skipped: Mapping[str, str]
    """For each skipped guarantee, the reason."""


def judge(evidence: Evidence, checkers: Iterable[Checker] = CHECKERS) -> list[Breach]:
    return [
        Breach(getattr(checker, "__name__", type(checker).__name__), evidence.session, message)
        for checker in checkers
        for message in _findings(checker, evidence)
    ]


def _findings(checker: Checker, evidence: Evidence) -> Iterator[str]:
    """A checker may also return one line, or assert."""
    try:
        found = checker(evidence) or ()
        yield from [found] if isinstance(found, str) else found
    except AssertionError as failure:
        yield str(failure) or "an assertion failed"


async def audit(store: Store, session: str, *, context_builder: ContextBuilder | None = None) -> Audit:
    """Check a stored session against the guarantees that a log can show.

    Auditing takes no lock and writes nothing, so it is safe to cancel.

    Args:
        store: The store that holds the session.
        session: The session's id.
        context_builder: The builder that the session ran with, if not the default.

    Returns:
        The breaches, and the guarantees that were checked and skipped.

    Raises:
        SessionNotFound: The session does not exist.
        LogError: No commit is readable. Later damage is reported as a breach.
    """
    snapshot = await stored_snapshot(store, session)  # First, so that the log has all that it holds.
    commits, damage = await read_log(store, session)
    if damage and not commits:
        raise damage
    evidence = Evidence(session, commits, (), context_builder, {}, await lost_blobs(store, session, commits))
    breaches = [Breach("append_only", session, str(damage))] if damage else []
    breaches += judge(evidence, (each for each in CHECKERS if each.__name__ in SHOWN_BY_A_LOG))
    checked = {name: f"{note}{', up to the damage' * bool(damage)}" for name, note in SHOWN_BY_A_LOG.items()}
    skipped = dict(NEEDS_A_WITNESS)
    if snapshot and any(map(snapshot.ends_with, commits)):
        # Apart, because observations tell the other checkers that this is a simulation.
        seen = SnapshotSeen(at=0, life=0, session=session, data=snapshot.to_bytes(), read=True)
        breaches += judge(Evidence(session, commits, [seen]), [snapshot_equal])
    else:
        del checked["snapshot_equal"]
        skipped["snapshot_equal"] = "it has no snapshot that this release would use"
    return Audit(tuple(breaches), checked, skipped)


async def read_log(store: Store, session: str) -> tuple[list[Commit], LogError | None]:
    """The commits before any damage, and the damage."""
    commits = []
    try:
        async with aclosing(store.read(session)) as stored:
            async for commit in stored:
                commits.append(commit)
    except LogError as damage:
        return commits, damage
    return commits, None


async def lost_blobs(store: Store, session: str, commits: Iterable[Commit]) -> list[str]:
    named = (image for commit in commits for record in commit.records for image in attachments_in(record))
    lost = []
    for sha256 in dict.fromkeys(image.sha256 for image in named):
        try:
            await store.get_blob(session, sha256)
        except StorageError:
            lost.append(sha256)
    return lost
