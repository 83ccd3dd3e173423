"""The activity that keeps a session on this machine's host, and the worker that runs it."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import cast

import temporalio.client
import temporalio.worker
import trio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from harness import aio
from harness.agent import StoreSource
from harness.aio.bridge import entered
from harness.core.retry import is_transient
from harness.errors import HarnessError, ModelError, ServiceUnavailable, SessionClosed, SessionNotFound
from harness.host import Host
from harness.host.host import MAX_OPEN, AgentFor, DepsFor
from harness.logs.queries import parent_of, replay
from harness.methods import DETACH_TIMEOUT, Submission
from harness.records.inputs import Resume
from harness.temporal import inputs
from harness.temporal.alarm import AlarmWorkflow, set_alarm
from harness.temporal.holding import Holds
from harness.temporal.link import check_connection, retry_rpc
from harness.temporal.workflow import HOLD, InputRef, InputResult, Offer, Poll, SessionWorkflow, Start
from harness.util.sources import SystemSources

BEATS = 2
"""In the time of one heartbeat timeout."""


@asynccontextmanager
async def worker(
    temporal: temporalio.client.Client,
    store: StoreSource,
    agent_for: AgentFor,
    *,
    task_queue: str = "harness",
    deps_for: DepsFor = lambda session_id: None,
    max_open: int = MAX_OPEN,
    detach_timeout: float = DETACH_TIMEOUT,
) -> AsyncIterator[None]:
    """Run the sessions that Temporal places on this machine, for an `async with` block under asyncio.

    Leaving the block detaches the sessions, and other workers continue them.

    Args:
        temporal: A connected Temporal client.
        store: The store that all workers and clients share.
        agent_for: As for `Host`.
        task_queue: The queue to serve. Clients must name the same one.
        deps_for: As for `Host`.
        max_open: How many sessions this worker holds at once.
        detach_timeout: As for `Host`.

    Raises:
        ConfigError: An argument is invalid.
        StorageError: The store cannot be reached.
    """
    check_connection(temporal, task_queue)
    host = Host(
        store, agent_for, deps_for=deps_for, resume=False, max_open=max_open, detach_timeout=detach_timeout
    )

    holds = Holds(host)

    @activity.defn(name=HOLD)
    async def hold(session_id: str) -> InputResult:
        return await SessionActivity(temporal, holds, session_id).run()

    async with (
        entered(_with_store_in_reach(host)),
        aclosing(holds),
        temporalio.worker.Worker(
            temporal,
            task_queue=task_queue,
            workflows=[SessionWorkflow, AlarmWorkflow],
            activities=[hold],
            max_concurrent_activities=max_open,
            # The activity paces its own heartbeats, and a dead worker's cache must not delay a failover.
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
            await parent_of(host.store, "any-session")
        yield


class SessionActivity:
    def __init__(self, temporal: temporalio.client.Client, holds: Holds, session_id: str) -> None:
        self._holds, self._host, self._id, self._info = holds, holds.host, session_id, activity.info()
        self._workflow = temporal.get_workflow_handle(
            self._info.workflow_id or "", run_id=self._info.workflow_run_id
        )
        self._temporal, self._receipt = temporal, InputResult(0)
        self._outage = ""
        self._wake_in: float | None = None
        """Seconds from the rest to the first deadline."""

    async def run(self) -> InputResult:
        beating = asyncio.create_task(self._beat())
        try:
            await self._hold()
            if self._wake_in is not None:
                await self._set_alarm(self._wake_in)
            return replace(self._receipt, outage=self._outage)
        except asyncio.CancelledError:  # The worker leaves, or was given up for dead: neither is an error.
            raise _failure(SessionClosed(f"this worker has released session {self._id}")) from None
        except Exception as error:
            raise _failure(error) from None
        finally:
            beating.cancel()

    async def _hold(self) -> None:
        cut_short = False
        try:
            with self._holds.held(self._id):
                cut_short = await self._serve()
        except (asyncio.CancelledError, _Unreachable):
            cut_short = not activity.is_worker_shutdown()
            raise
        finally:
            await self._holds.release(self._id, patiently=cut_short)

    async def _serve(self) -> bool:
        """Return whether the workflow asked this activity to leave before the session rested."""
        # A failover resumes at once: its workflow may be slow to answer, having lost its worker too.
        offer = await (self._next_offer() if self._info.attempt > 1 else self._collect(wait=False))
        if offer and offer.retry and not (offer.letter or offer.leave):
            await aio.call(self._resume_if_parked)
        while offer and not offer.leave:
            if offer.letter:
                self._receipt = await aio.call(self._deliver, offer.letter)
            offer = await self._next_offer()
        return offer is not None

    async def _next_offer(self) -> Offer | None:
        """`None` if the session rests first."""
        resting = asyncio.create_task(aio.call(self._rest))
        collecting = asyncio.create_task(self._collect(wait=True))
        try:
            await asyncio.wait([resting, collecting], return_when=asyncio.FIRST_COMPLETED)
            if not resting.done():
                return collecting.result()
            self._outage = resting.result()
            return None
        finally:
            resting.cancel()
            collecting.cancel()
            await asyncio.gather(resting, collecting, return_exceptions=True)

    async def _collect(self, *, wait: bool) -> Offer:
        poll = Poll(int(self._info.activity_id), self._info.attempt, wait, self._receipt)
        # With one id, repeats do not pile up among the few updates that a workflow may have in flight.
        update = partial(self._workflow.execute_update, SessionWorkflow.collect, poll, id=str(uuid.uuid4()))
        try:
            return cast(Offer, await retry_rpc(self._temporal, update))
        except Exception as error:
            raise _Unreachable(f"cannot reach the session's workflow: {error}") from error

    async def _set_alarm(self, delay: float) -> None:
        start = Start(self._id, cast(timedelta, self._info.heartbeat_timeout).total_seconds())
        try:
            await set_alarm(self._temporal, self._info.task_queue, start, delay)
        except RPCError as error:
            raise _Unreachable(f"cannot set the session's alarm: {error}") from error

    async def _deliver(self, ref: InputRef) -> InputResult:
        """On Trio. An error that another attempt may get past is raised; any other goes to the sender."""
        submission = None
        try:
            submission = await inputs.fetch(self._host.store, self._id, ref.blob)
            return InputResult(ref.number, new=await self._host.submit(self._id, submission))
        except Exception as error:
            if submission and _is_retryable(error):
                raise
            return InputResult(ref.number, type(error).__name__, _describe(error))

    async def _resume_if_parked(self) -> None:
        try:
            if (await replay(self._host.store, self._id)).closed == "parked":
                await self._host.submit(self._id, Submission(Resume(automatic=True)))
        except Exception as error:  # `_rest` meets the same cause, and reports it.
            if _is_retryable(error) and not isinstance(error, ServiceUnavailable):
                raise

    async def _rest(self) -> str:
        """On Trio. Wait for a rest, and return the transient failure that caused it, if any."""
        try:
            result = await self._host.wait(self._id)
            if result.status in ("waiting", "needs_approval") and result.waiting:
                self._wake_in = min(call.until for call in result.waiting) - SystemSources().now()
        except ServiceUnavailable as error:
            return str(error) or "a service is out of reach"
        except ModelError as error:  # Its text is the provider's, which stays out of Temporal's history.
            return "the model's provider is failing" if error.transient else ""
        except SessionNotFound:  # Its first message was refused.
            pass
        except Exception as error:  # Even a fault in the program's `agent_for` may have a cause that passes.
            if _is_retryable(error) or (state := await replay(self._host.store, self._id)).parent:
                raise
            if state.closed in (None, "detached", "parked"):
                return _describe(error)
        return ""

    async def _beat(self) -> None:
        """Sleep on Trio, so that heartbeats stop, as leases do, when the sessions' loop stalls."""
        while timeout := self._info.heartbeat_timeout:
            activity.heartbeat()
            await aio.call(trio.sleep, timeout.total_seconds() / BEATS)


class _Unreachable(HarnessError):
    pass


def _is_retryable(error: Exception) -> bool:
    return is_transient(error) or isinstance(error, SessionClosed | _Unreachable)


def _failure(error: Exception) -> ApplicationError:
    retryable = _is_retryable(error)
    return ApplicationError(
        _describe(error),
        type=type(error).__name__,
        non_retryable=not retryable,
        category=ApplicationErrorCategory.BENIGN if retryable else ApplicationErrorCategory.UNSPECIFIED,
    )


def _describe(error: Exception) -> str:
    """Other people's errors may quote anything, so Temporal's history gets only their name."""
    if isinstance(error, HarnessError):
        return str(error)
    return f"a worker raised {type(error).__name__}: see its log"
