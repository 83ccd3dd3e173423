"""Questions about a stored session. None takes the lock, so an answer may be out of date at once."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import get_args

import trio
from attrs import evolve

from harness.core.answer_search import AnswerSearch
from harness.core.conversation import Conversation
from harness.core.fold import apply_commit
from harness.core.results import Result, result_of
from harness.core.state import State
from harness.errors import ConfigError, HarnessError, InputError, LogError, ModelError, ServiceUnavailable
from harness.logs.snapshots import snapshot_and_tail, snapshot_state
from harness.output import Output
from harness.protocols import Store
from harness.records.classes import frozen
from harness.records.content import Attachment, text_of
from harness.records.inputs import Input, Message
from harness.records.log import Commit, Created, Fork, ModelResponse, Rest, Setup, Spend
from harness.records.messages import ChatMessage
from harness.records.usage import Bill

RECORDS_AT_ONCE = 128
"""A long read lets other tasks run after this many records, which take a few milliseconds."""


@frozen
class Replayed:
    state: State
    snapshot_seq: int
    """Where the replay began."""
    last: Commit | None
    """The last commit, unless the snapshot had them all."""


async def replay(store: Store, session_id: str, state: State | None = None) -> State:
    """Return the log's state, or bring `state` up to date. After an error, that holds what was read."""
    if state is None:
        return (await replay_from_snapshot(store, session_id)).state
    await _fold(session_id, state, store.read(session_id, after=state.seq))
    return state


async def replay_from_snapshot(store: Store, session_id: str) -> Replayed:
    """Fold the log's tail into its snapshot or, without one, the whole log into a new state."""
    snapshot, commits = await snapshot_and_tail(store, session_id)
    state = snapshot.state() if snapshot else State()
    if state is None:
        await commits.aclose()
        state, commits = State(), store.read(session_id)
    return Replayed(state, state.seq, await _fold(session_id, state, commits))


async def _fold(session_id: str, state: State, commits: AsyncGenerator[Commit, None]) -> Commit | None:
    commit = None
    async with aclosing(commits):
        async for commit in commits:
            try:
                apply_commit(state, commit)
            except (LookupError, ValueError) as error:
                where = f"record {state.seq} of session {session_id}"
                raise LogError(f"{where} does not follow from the records before it: {error}") from error
            await _give_way(commit)
    return commit


async def _give_way(commit: Commit) -> None:
    if commit.last_seq % RECORDS_AT_ONCE < len(commit.records):
        await trio.lowlevel.checkpoint()


def resting_result(session_id: str, state: State) -> Result | None:
    """The result of a session that was closed at rest, or `None` if it has work left."""
    return (
        result_of(session_id, state, state.closed)
        if state.closed and state.closed in (*get_args(Rest), "parked")
        else None
    )


async def parent_of(store: Store, session_id: str) -> str:
    """The session that runs this one as a subagent, or "". A fork has no parent, even a subagent's fork."""
    parent = ""
    async with aclosing(store.read(session_id)) as commits:
        async for commit in commits:
            for record in commit.records:
                if isinstance(record, Created | Fork):
                    parent = record.parent if isinstance(record, Created) else ""
            if not parent:
                break
    return parent


async def first_message(store: Store, session_id: str) -> str:
    async with aclosing(store.read(session_id)) as commits:
        async for commit in commits:
            for record in commit.records:
                if isinstance(record, Input) and isinstance(record.payload, Message):
                    return text_of(record.payload.content)
    return ""


async def cost_and_workspace(store: Store, session_id: str) -> tuple[float | None, str]:
    """As in the session's state, which takes much longer to build."""
    snapshot, commits = await snapshot_and_tail(store, session_id)
    bill, workspace = (snapshot.header.bill, snapshot.header.workspace) if snapshot else (Bill(), "")
    async with aclosing(commits):
        async for commit in commits:
            for record in commit.records:
                match record:
                    case ModelResponse() | Spend():
                        bill += record.bill
                    case Fork():
                        bill = Bill()
                    case Setup():
                        workspace = record.workspace
    return bill.cost, workspace


async def point_before(store: Store, session_id: str, input_id: str) -> int:
    """A recent record that comes before an input, whether or not that is logged yet. At worst 0."""
    state = await snapshot_state(store, session_id)
    return state.seq if state and input_id not in state.input_ids else 0


async def read_messages(store: Store, session_id: str) -> list[ChatMessage]:
    """The whole conversation, with the bytes of its files."""
    conversation = Conversation()
    async with aclosing(store.read(session_id)) as commits:
        async for commit in commits:
            for record in commit.records:
                conversation.add(record)
            await _give_way(commit)
    messages = conversation.messages
    named = (part.sha256 for each in messages for part in each.content if isinstance(part, Attachment))
    blobs = {sha256: await store.get_blob(session_id, sha256) for sha256 in dict.fromkeys(named)}
    return [_with_bytes(message, blobs) for message in messages]


def _with_bytes(message: ChatMessage, blobs: dict[str, bytes]) -> ChatMessage:
    parts = (evolve(p, data=blobs[p.sha256]) if isinstance(p, Attachment) else p for p in message.content)
    return evolve(message, content=tuple(parts))


async def answer_to(
    input_id: str | None, latest: Result, *, store: Store, state: State, output: Output | None
) -> Result:
    """The result for the message `input_id`, or for the newest one, given the session's `latest` result.

    Raises `InputError` if there is no such input, and `ModelError` if the session failed before it answered.
    """
    result = latest
    if input_id is not None and input_id != state.answer.message_id:
        if input_id not in state.input_ids:
            raise InputError(f"session {latest.session_id} has no input {input_id!r:.80}")
        result = await earlier_answer(store, input_id, latest, output, state.nonce) or latest
    if result.status == "failed":
        raise failure_error(result, state)
    if output and result.status == "done" and state.answer.message_id:
        try:
            return evolve(result, output=output.parse(result.text))
        except ValueError as error:
            where = f"the stored answer of session {result.session_id}"
            raise ConfigError(f"{where} does not fit the output type, so ask again: {error}") from error
    return result


def failure_error(result: Result, state: State) -> HarnessError:
    outage = state.lifecycle.halt.outage
    if outage == "operation":
        return ServiceUnavailable(f"session {result.session_id} is parked: {result.reason}")
    return ModelError(result.reason, result.session_id, result.usage, transient=outage == "model")


def with_output(result: Result, output: Output | None) -> Result:
    if output and result.status == "done":
        with suppress(ValueError):  # Nothing was asked yet, or another agent answered.
            return evolve(result, output=output.parse(result.text))
    return result


async def earlier_answer(
    store: Store, input_id: str, latest: Result, output: Output | None, nonce: str
) -> Result | None:
    """The result for a message that is not the newest, or `None` if the work on it is unfinished.

    `nonce` is the session's own. A fork's log is read until it has that, as a fork inherits no spending.
    """
    start = await snapshot_state(store, latest.session_id)
    if start is None or input_id in start.input_ids:
        start = State()
    search = AnswerSearch(input_id, accepts=lambda text: not (output and output.problem(text)), state=start)
    async with aclosing(store.read(latest.session_id, after=start.seq)) as commits:
        async for commit in commits:
            search.add(commit)
            if search.complete and start.nonce == nonce:  # The search moves `start` on.
                break
            await _give_way(commit)
    return search.result(latest)
