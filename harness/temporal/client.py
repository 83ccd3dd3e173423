"""Reaches a session from any machine, wherever it runs."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from types import TracebackType
from typing import Any, Self

import temporalio.client
from temporalio.client import (
    WithStartWorkflowOperation,
    WorkflowContinuedAsNewError,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import FailureError
from temporalio.service import RPCError, RPCStatusCode

from harness import aio, errors
from harness.agent import StoreSource, store_from
from harness.aio.bridge import Stream, entered
from harness.core.results import Result
from harness.errors import ConfigError, HarnessError, ServiceUnavailable, StorageError
from harness.logs.events import EventStream
from harness.logs.queries import answer_to, replay, resting_result
from harness.methods import HostMethods, Submission, check_input_id
from harness.output import Output
from harness.protocols import Connectable, Store
from harness.records.events import Event
from harness.records.log import check_session_id
from harness.temporal import inputs
from harness.temporal.link import check_connection, retry_rpc
from harness.temporal.workflow import OUTAGE, TASK_TIMEOUT, InputResult, SessionWorkflow, Start, workflow_id
from harness.util.checks import check_position

_REFUSALS = (errors.InputError, ConfigError, errors.SessionNotFound, errors.LogError, StorageError)


class Client(HostMethods):
    """Reaches the sessions that workers hold, with the methods of `harness.aio.Host`. Use it in `async with`.

    Args:
        temporal: A connected Temporal client.
        store: The store that all workers and clients share.
        task_queue: The workers' queue.
        output: The agents' `output`, a type or a JSON Schema. With it, `wait` gives `Result.output`.
        heartbeat_timeout: A worker that is silent for this many seconds loses its sessions.

    Raises:
        ConfigError: An argument is invalid.
    """

    def __init__(
        self,
        temporal: temporalio.client.Client,
        store: StoreSource,
        *,
        task_queue: str = "harness",
        output: object = None,
        heartbeat_timeout: float = 30,
    ) -> None:
        check_connection(temporal, task_queue)
        if type(heartbeat_timeout) not in (int, float) or not 1 <= heartbeat_timeout <= 86_400:
            raise ConfigError(f"heartbeat_timeout must be from 1 to 86400 seconds, not {heartbeat_timeout!r}")
        self._temporal, self._source = temporal, store_from(store)
        self._queue, self._heartbeat_timeout = task_queue, float(heartbeat_timeout)
        self._output = None if output is None else Output.of(output)
        self._stack = AsyncExitStack()
        self._connected: Store | None = None

    async def __aenter__(self) -> Self:
        if isinstance(self._source, Connectable):
            self._connected = await self._stack.enter_async_context(entered(self._source.connect()))
        else:
            self._connected = self._source
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._connected = None
        await self._stack.aclose()

    async def submit(self, session_id: str, submission: Submission) -> bool:
        blob = await aio.call(inputs.deposit, self._store, check_session_id(session_id), submission)
        with _plain_errors():
            receipt = await retry_rpc(self._temporal, partial(self._try_submit, session_id, blob))
        if receipt.error:
            kind = next((kind for kind in _REFUSALS if kind.__name__ == receipt.error), HarnessError)
            raise kind(receipt.message)
        return receipt.new

    async def wait(self, session_id: str, *, input_id: str | None = None) -> Result:
        """As `Host.wait`. The result is read from the log, and parsed as the client's `output`."""
        check_input_id(input_id)
        state = await aio.call(replay, self._store, check_session_id(session_id))
        while not (result := resting_result(session_id, state)):
            with _plain_errors():
                try:
                    ended, outage = await retry_rpc(self._temporal, partial(self._run_workflow, session_id))
                except WorkflowFailureError as error:
                    raise HarnessError(f"session {session_id} cannot go on: {_cause(error)}") from error
            seq = state.seq
            state = await aio.call(replay, self._store, session_id, state)
            if outage and (state.closed == "detached" or state.seq == seq):
                raise ServiceUnavailable(f"session {session_id} will be tried again: {outage}")
            if ended and state.seq == seq:
                raise StorageError(
                    f"a worker left session {session_id} unfinished, and must share this client's store"
                )
        return await aio.call(
            answer_to, input_id, result, store=self._store, state=state, output=self._output
        )

    def events(self, session_id: str, after: int = 0) -> Stream[Event]:
        """Stream the records after number `after`, then everything that happens, forever."""
        where = self._store, check_session_id(session_id), check_position(after)
        return Stream(lambda: EventStream(*where, follow=True, wait_for_creation=True, live=True))

    @property
    def _store(self) -> Store:
        if self._connected is None:
            raise ConfigError("enter the client first: async with harness.temporal.Client(...) as client")
        return self._connected

    async def _try_submit(self, session_id: str, blob: str) -> InputResult | None:
        start = WithStartWorkflowOperation(SessionWorkflow.run, **self._start(session_id))
        try:
            return await self._temporal.execute_update_with_start_workflow(
                SessionWorkflow.post, blob, start_workflow_operation=start
            )
        except WorkflowUpdateFailedError:  # The workflow had no room, or has just ended.
            return None
        except RPCError as error:
            if _ended(error):
                return None
            raise
        finally:
            # The SDK leaves a failed start's error in a future, which asyncio would report as unseen.
            with suppress(Exception):
                async with asyncio.timeout(0):
                    await start.workflow_handle()

    async def _run_workflow(self, session_id: str) -> tuple[bool, str]:
        """Wait for one run. Return whether it was the last and, if the session parked, the cause."""
        handle = await self._temporal.start_workflow(SessionWorkflow.run, **self._start(session_id))
        try:
            await handle.result(follow_runs=False)
        except WorkflowContinuedAsNewError as continued:
            run = self._temporal.get_workflow_handle(handle.id, run_id=continued.new_execution_run_id)
            return False, await (await run.describe()).memo_value(OUTAGE, "")
        return True, ""

    def _start(self, session_id: str) -> dict[str, Any]:
        return {
            "arg": Start(session_id, self._heartbeat_timeout),
            "id": workflow_id(self._queue, session_id),
            "task_queue": self._queue,
            "id_conflict_policy": WorkflowIDConflictPolicy.USE_EXISTING,
            "task_timeout": TASK_TIMEOUT,
        }


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise StorageError(f"cannot use Temporal: {error}") from error


def _ended(error: RPCError) -> bool:
    """The same status also tells of a namespace that does not exist."""
    return error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower()


def _cause(error: BaseException) -> str:
    if error.__cause__:
        return _cause(error.__cause__)
    return error.message if isinstance(error, FailureError) else str(error)
