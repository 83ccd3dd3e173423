"""An agent as a tool. The child's log is the evidence that it ran, so re-attaching means resuming it.

A child that needs approval is closed, and its call paused. Decisions are logged in the parent, and passed
down from there under ids that make it safe to pass them again. When the parent's caller is cancelled, the
child is stopped in the same way, and its call is kept for a resume.
"""

import hashlib
from contextlib import suppress
from functools import partial
from typing import Any, cast

import trio
from attrs import evolve

from harness.actors.messages import OperationPaused, OperationSuspended, OperationUnreachable
from harness.actors.operation import Suspended
from harness.actors.runtime import OpenOptions, SessionRuntime, open_runtime
from harness.config import AgentConfig
from harness.core.approvals import waiting_calls
from harness.core.results import Result
from harness.core.retry import is_transient
from harness.errors import (
    ConfigError,
    InputError,
    ServiceUnavailable,
    SessionBusy,
    SessionClosed,
    SessionNotFound,
    StorageError,
    ToolError,
)
from harness.logs.locking import lock_log
from harness.methods import Submission
from harness.protocols import Job, JsonObject, Outcome, Recovery, SessionContext, Text, Tool, ToolSpec, Work
from harness.records.classes import define
from harness.records.inputs import HardStop, Message, Resume
from harness.records.log import Paused
from harness.tools.simple import NeedsApproval, asks
from harness.util.checks import check_timeout, check_tool_name
from harness.util.exceptions import ungrouped
from harness.util.retries import retrying

_TASK = {"type": "string", "description": "The whole task: it sees nothing else"}
_INHERITED_LIMITS = ("max_cost", "max_turns", "max_depth")
_STOP = HardStop("its caller's call was canceled")


def child_prefix(parent: str) -> str:
    return f"{parent[:100]}:"


def child_id(parent: str, key: str) -> str:
    return child_prefix(parent) + hashlib.sha256(key.encode()).hexdigest()[:16]


class Subagent:
    """A tool that is its own executor."""

    version = 1
    recovery: Recovery = "reattach"
    pauses = True

    def __init__(
        self,
        config: AgentConfig,
        name: str,
        description: str,
        needs_approval: NeedsApproval,
        background: bool,
        timeout: float | None,
    ) -> None:
        if not isinstance(description, str):
            raise ConfigError(f"a subagent's description must be text, not {type(description).__name__}")
        schema = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}
        self.spec = ToolSpec(check_tool_name(name), description, schema)
        self.type = f"agent:{name}"
        self.executor = self
        self._config, self._needs_approval = config, needs_approval
        self._work = Work({}, bool(background), check_timeout(timeout))

    @property
    def config(self) -> AgentConfig:
        return self._config

    def with_config(self, config: AgentConfig) -> "Subagent":
        work = self._work
        return Subagent(
            config, self.spec.name, self.spec.description, self._needs_approval, work.background, work.timeout
        )

    @property
    def local_tools(self) -> list[Tool]:
        return self._config.local_tools

    def translate(self, arguments: JsonObject) -> Work:
        task = arguments.get("task")
        if list(arguments) != ["task"] or not isinstance(task, str) or not task.strip():
            raise ToolError(f"{self.spec.name} takes one argument, task: a string that is not blank.")
        return evolve(self._work, state=arguments, needs_approval=asks(self._needs_approval, arguments))

    async def run(self, job: Job) -> Outcome:
        if job.session.depth >= (most := job.session.settings.max_depth):
            raise ToolError(f"Not run: subagents may nest only {most} deep.")
        try:
            result = await self._run_through_outages(job)
        except SessionNotFound:
            return Outcome("canceled")
        except Suspended:
            raise
        except Exception as error:
            if is_transient(error):
                raise ServiceUnavailable(self._held_up_by(error)) from error
            raise
        return _outcome(result)

    async def _run_through_outages(self, job: Job) -> Result:
        """In a shared store, a dead owner's lease on the child can outlast its lease on the parent."""
        parent = _runtime(job.session)
        run = partial(
            retrying,
            partial(self._run_child, job),
            job.session.settings.retry_timeout,
            when=lambda error: _is_store_failure(error) and not _is_abandoned(job),
        )
        try:
            return await run(until=job.canceled)
        except Exception as error:
            if not (_is_store_failure(error) and parent.state.lifecycle.phase == "limit_reached"):
                raise
        # At a limit the call is not kept for a resume, so nobody would stop the child later.
        return await run(until=parent.leaving)

    async def _run_child(self, job: Job) -> Result:
        parent, canceled = job.session, job.canceled.is_set()
        assert parent.store, "a subagent never runs on a worker"
        decisions = _Decisions(_runtime(parent), job.operation.id)
        options = OpenOptions(
            deps=parent.deps,
            stop=_STOP if canceled else None,
            detach_timeout=parent.detach_time_left,
            parent=parent.session_id,
            metadata=_runtime(parent).state.metadata,
            depth=parent.depth + 1,
        )
        async with (
            lock_log(
                parent.store, child_id(parent.session_id, job.operation.key), create=not canceled
            ) as log,
            open_runtime(self._within(parent), log, options) as child,
        ):
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_pass_cancel_down, job, child)
                    nursery.start_soon(_pass_abandonment_down, job, child)
                    nursery.start_soon(_pass_usage_up, job, child)
                    nursery.start_soon(decisions.watch)
                    with suppress(SessionClosed):
                        await _do_task(job, child, decisions)
                    nursery.cancel_scope.cancel()
        await parent.link.spend(job.operation.id, child.bill, child.turns)
        if child.result.status == "failed" and is_transient(error := child.failure()):
            raise Suspended(OperationUnreachable(job.operation.id, self._held_up_by(error), parked=True))
        if child.result.status == "detached" and child.state.lifecycle.phase == "stopped":
            raise ServiceUnavailable("its calls cannot be reached, to cancel them")
        if child.result.status == "stopped" and child.state.lifecycle.abandoned:
            raise Suspended(OperationSuspended(job.operation.id))
        if child.result.status == "detached":
            record = Paused(job.operation.id, child.id, tuple(waiting_calls(child.state).values()))
            raise Suspended(OperationPaused(record, decisions.delivered))
        return child.result

    def _held_up_by(self, error: Exception) -> str:
        return f"the subagent {self.spec.name} cannot go on: {error}"

    def _within(self, parent: SessionContext) -> AgentConfig:
        """The parent's limits, hooks and sandbox hold below it. With a cost budget, a child needs prices."""
        own, above = self._config.settings, parent.settings
        limits = {name: _lower(getattr(own, name), getattr(above, name)) for name in _INHERITED_LIMITS}
        settings = evolve(own, **limits)
        hooks = self._config.hooks.within(_runtime(parent).config.hooks)
        return evolve(
            self._config, settings=settings, hooks=hooks, sandbox=parent.sandbox or self._config.sandbox
        )


def _runtime(session: SessionContext) -> SessionRuntime:
    return cast(SessionRuntime, session.link)


@define
class _Decisions:
    """Passes down the decisions that the parent has logged for the calls of one child."""

    parent: SessionRuntime
    call: str
    delivered: int = 0
    """The number, in the parent's log, of the last one passed down."""
    _waiting: trio.CancelScope | None = None

    async def rest(self, child: SessionRuntime) -> Result:
        """Wait until the child rests, having passed down every decision so far."""
        while True:
            while due := self._due():
                with suppress(InputError):  # If the call still waits, the child will list it again.
                    await child.submit(due[1])
                self.delivered = due[0]
            with trio.CancelScope() as self._waiting:
                result = await child.rest()
                if not self._due():
                    return result

    async def watch(self) -> None:
        while True:
            if self._waiting and self._due():
                self._waiting.cancel()
            await self.parent.changed()

    def _due(self) -> tuple[int, Submission] | None:
        call = self.parent.state.calls.get(self.call)
        for seq, decision in call.decisions.items() if call else ():
            if self.delivered < seq <= self.parent.result.seq:  # The state is ahead of the disk.
                return seq, Submission(decision, f"decision-{seq}")
        return None


def _lower(one: Any, other: Any) -> Any:
    return min((each for each in (one, other) if each is not None), default=None)


def _is_store_failure(error: Exception) -> bool:
    return isinstance(error, StorageError | SessionBusy) and is_transient(error)


async def _do_task(job: Job, child: SessionRuntime, decisions: _Decisions) -> None:
    if not job.canceled.is_set():
        await child.submit(Submission(Message((Text(str(job.state["task"])),)), "task"))
    lifecycle = child.state.lifecycle
    if (
        lifecycle.phase == "stopped"
        and lifecycle.abandoned
        and not (job.canceled.is_set() or _is_abandoned(job))
    ):
        await child.submit(Submission(Resume()))
    if lifecycle.allows("retry"):
        await child.submit(Submission(Resume(automatic=True)))
    while (await decisions.rest(child)).status == "failed" and child.state.lifecycle.phase == "failed":
        if not any(call.running for call in child.state.calls.values()):
            return
        await child.changed()  # Nobody will open this session again, so its commands are seen out.


async def _pass_cancel_down(job: Job, child: SessionRuntime) -> None:
    await job.canceled.wait()
    await child.stop(Submission(_STOP))


def _is_abandoned(job: Job) -> bool:
    """Whether the parent is stopping, and keeps this call for a resume."""
    state = _runtime(job.session).state
    operation = state.calls[job.operation.id].operation
    return state.lifecycle.phase == "stopping" and operation is not None and operation.status == "awaiting"


async def _pass_abandonment_down(job: Job, child: SessionRuntime) -> None:
    while not _is_abandoned(job):
        await _runtime(job.session).changed()
    await child.stop(Submission(HardStop(abandoned=True)))


async def _pass_usage_up(job: Job, child: SessionRuntime) -> None:
    reported = None
    while True:
        if (child.bill, child.turns) == reported:
            await child.changed()
        else:
            reported = child.bill, child.turns
            job.progress(child.result.text)
            await job.session.link.spend(job.operation.id, *reported)


def _outcome(result: Result) -> Outcome:
    if result.status == "failed":
        return Outcome.of("failed", f"The subagent's model failed: {result.reason}")
    if result.status == "limit_reached":
        return Outcome.of("failed", f"The subagent did not finish: {result.reason}.\n{result.text}".strip())
    return Outcome.of("completed" if result.status == "done" and result.turns else "canceled", result.text)
