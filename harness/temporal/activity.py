"""The activity that keeps a session on this machine's host, and the worker that runs it."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import cast

import temporalio.client
import temporalio.worker
import trio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from harness import aio
from harness.actors.assembly import replay
from harness.agent import StoreSource
from harness.aio.bridge import entered
from harness.errors import HarnessError, ModelError, SessionClosed, SessionNotFound
from harness.host import Host
from harness.host.host import MAX_OPEN, AgentFor, is_transient
from harness.host.supervisor import parent_of
from harness.temporal import inputs
from harness.temporal.link import check_connection, retry_rpc
from harness.temporal.workflow import HOLD, Ask, Letter, Offer, Receipt, SessionWorkflow
from harness.util.exceptions import ungrouped

BEATS = 4
"""In the time of one heartbeat timeout."""


@asynccontextmanager
async def worker(
    temporal: temporalio.client.Client,
    store: StoreSource,
    agent_for: AgentFor,
    *,
    task_queue: str = "harness",
    deps_for: Callable[[str], object] = lambda session_id: None,
    max_open: int = MAX_OPEN,
    detach_timeout: float = 30,
) -> AsyncIterator[None]:
    """Run the sessions that Temporal places here. Leaving detaches them, and other workers go on."""
    check_connection(temporal, task_queue)
    host = Host(
        store, agent_for, deps_for=deps_for, resume=False, max_open=max_open, detach_timeout=detach_timeout
    )

    @activity.defn(name=HOLD)
    async def hold(session_id: str) -> Receipt:
        return await _Holder(temporal, host, session_id).run()

    async with (
        entered(_with_store_in_reach(host)),
        temporalio.worker.Worker(
            temporal,
            task_queue=task_queue,
            workflows=[SessionWorkflow],
            activities=[hold],
            max_concurrent_activities=max_open,
            # The holder paces its own heartbeats, and a dead worker's cache must not delay a failover.
            max_heartbeat_throttle_interval=timedelta(seconds=0.1),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            # New workflows, and all of a dead worker's, come by the shared queue. By default it has one poll.
            workflow_task_poller_behavior=temporalio.worker.PollerBehaviorSimpleMaximum(10),
            nonsticky_to_sticky_poll_ratio=0.5,
            # Otherwise the worker that runs a workflow is given its session, whatever its load.
            disable_eager_activity_execution=True,
        ),
    ):
        yield


@asynccontextmanager
async def _with_store_in_reach(host: Host) -> AsyncIterator[None]:
    """A worker that cannot use its store would take its share of the inputs, and fail them all."""
    async with host:
        with suppress(SessionNotFound):
            await parent_of(host._house.store, "any-session")
        yield


class _Holder:
    def __init__(self, temporal: temporalio.client.Client, host: Host, session_id: str) -> None:
        self._host, self._id, self._info = host, session_id, activity.info()
        self._workflow = temporal.get_workflow_handle(
            self._info.workflow_id or "", run_id=self._info.workflow_run_id
        )
        self._temporal, self._receipt = temporal, Receipt(0)

    async def run(self) -> Receipt:
        beating = asyncio.create_task(self._beat())
        try:
            try:
                await self._serve()
            finally:
                await aio.call(self._host.detach, self._id)
            return self._receipt
        except asyncio.CancelledError:  # The worker leaves, or was given up for dead: neither is an error.
            raise _failure(SessionClosed(f"this worker has let go of session {self._id}")) from None
        except Exception as error:
            raise _failure(error) from None
        finally:
            beating.cancel()

    async def _serve(self) -> None:
        # A failover resumes at once: its workflow may be slow to answer, having lost its worker too.
        offer = await (self._next_offer() if self._info.attempt > 1 else self._collect(wait=False))
        while offer and not offer.leave:
            if offer.letter:
                self._receipt = await aio.call(self._deliver, offer.letter)
            offer = await self._next_offer()

    async def _next_offer(self) -> Offer | None:
        """`None` if the session rests first."""
        resting = asyncio.create_task(aio.call(self._rest))
        collecting = asyncio.create_task(self._collect(wait=True))
        try:
            await asyncio.wait([resting, collecting], return_when=asyncio.FIRST_COMPLETED)
            return resting.result() if resting.done() else collecting.result()
        finally:
            resting.cancel()
            collecting.cancel()
            await asyncio.gather(resting, collecting, return_exceptions=True)

    async def _collect(self, *, wait: bool) -> Offer:
        ask = Ask(int(self._info.activity_id), self._info.attempt, wait, self._receipt)
        # With one id, repeats do not pile up among the few updates that a workflow may have in flight.
        update = partial(self._workflow.execute_update, SessionWorkflow.collect, ask, id=str(uuid.uuid4()))
        try:
            return cast(Offer, await retry_rpc(self._temporal, update))
        except Exception as error:
            raise _Unreachable(f"cannot reach the session's workflow: {error}") from error

    async def _deliver(self, letter: Letter) -> Receipt:
        """On Trio. What another attempt may get past is raised; the rest goes back to the sender."""
        order = None
        try:
            order = await inputs.fetch(self._host._house.store, self._id, letter.blob)
            await (self._resume() if order == "resume" else self._host._order(self._id, order))
        except Exception as error:
            if order and _passing(error):
                raise
            return Receipt(letter.number, type(error).__name__, _describe(error))
        return Receipt(letter.number)

    async def _resume(self) -> None:
        """On Trio. It is no input, so it shows in the log, and is safe, only once the session has moved."""

        async def first_of(wait: Callable[[], Awaitable[object]]) -> None:
            await wait()
            nursery.cancel_scope.cancel()

        seq = (await replay(self._host._house.store, self._id)).seq
        await self._host.resume(self._id)
        async with aclosing(self._host.events(self._id, seq)) as events:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(first_of, self._rest)
                    nursery.start_soon(first_of, events.__anext__)

    async def _rest(self) -> None:
        """On Trio. A failed model is a rest, and a refused first message may have left no session."""
        with suppress(ModelError, SessionNotFound):
            await self._host.wait(self._id)

    async def _beat(self) -> None:
        """It sleeps on Trio, so that it stops, as the leases do, when the sessions' loop has stalled."""
        while timeout := self._info.heartbeat_timeout:
            activity.heartbeat()
            await aio.call(trio.sleep, timeout.total_seconds() / BEATS)


class _Unreachable(HarnessError):
    pass


def _passing(error: Exception) -> bool:
    return is_transient(error) or isinstance(error, SessionClosed | _Unreachable)


def _failure(error: Exception) -> ApplicationError:
    passing = _passing(error)
    return ApplicationError(
        _describe(error),
        type=type(error).__name__,
        non_retryable=not passing,
        category=ApplicationErrorCategory.BENIGN if passing else ApplicationErrorCategory.UNSPECIFIED,
    )


def _describe(error: Exception) -> str:
    """Other people's errors may quote anything, so Temporal's history gets only their name."""
    if isinstance(error, HarnessError):
        return str(error)
    return f"a worker raised {type(error).__name__}: see its log"
