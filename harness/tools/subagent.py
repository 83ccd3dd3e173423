"""An agent as a tool. The child's log is the evidence that it ran, so re-attaching is resuming."""

import hashlib
from contextlib import suppress

import trio
from attrs import evolve

from harness.core.results import Result
from harness.errors import ConfigError, ModelError, SessionBusy, SessionClosed, SessionNotFound, ToolError
from harness.protocols import Job, JsonObject, Outcome, Recovery, SessionContext, ToolSpec, Work
from harness.records.inputs import HardStop
from harness.session import Session
from harness.tools.simple import NeedsApproval, asks
from harness.util.checks import check_timeout, check_tool_name
from harness.util.exceptions import ungrouped
from harness.wiring import Parts, open_session

_TASK = {"type": "string", "description": "The whole task: it sees nothing else"}
_CANCELED = "its caller's call was canceled"
_NOBODY = "Nobody can be asked for approval within a subagent."
_BUSY_DELAY = 1


def child_prefix(parent: str) -> str:
    return f"{parent[:100]}:"


def child_id(parent: str, key: str) -> str:
    return child_prefix(parent) + hashlib.sha256(key.encode()).hexdigest()[:16]


class Subagent:
    """It is its own executor."""

    version = 1
    recovery: Recovery = "reattach"

    def __init__(
        self,
        parts: Parts,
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
        self._parts, self._needs_approval = parts, needs_approval
        self._work = Work({}, bool(background), check_timeout(timeout))

    def translate(self, arguments: JsonObject) -> Work:
        task = arguments.get("task")
        if list(arguments) != ["task"] or not isinstance(task, str) or not task.strip():
            raise ToolError(f"{self.spec.name} takes one argument, task: a string that is not blank.")
        return evolve(self._work, state=arguments, needs_approval=asks(self._needs_approval, arguments))

    async def run(self, job: Job) -> Outcome:
        if job.session.depth >= (most := job.session.settings.max_depth):
            raise ToolError(f"Not run: subagents may nest only {most} deep.")
        while True:
            try:
                return _outcome(await self._visit(job))
            except SessionNotFound:
                return Outcome("canceled")
            except ModelError as error:
                raise ToolError(f"The subagent's model failed: {error}") from error
            except SessionBusy:
                # In a shared store, a dead owner's hold on the child can outlast that on its parent.
                if job.canceled.is_set():
                    raise
                await trio.sleep(_BUSY_DELAY)

    async def _visit(self, job: Job) -> Result:
        parent, canceled = job.session, job.canceled.is_set()
        async with open_session(
            self._within(parent),
            child_id(parent.session_id, job.operation.key),
            deps=parent.deps,
            create=not canceled,
            store=parent.store,
            stop=HardStop(_CANCELED) if canceled else None,
            patience=parent.patience,
            parent=parent.session_id,
            depth=parent.depth + 1,
        ) as child:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_pass_cancel_down, job, child)
                    nursery.start_soon(_pass_spend_up, job, child)
                    with suppress(ModelError, SessionClosed):
                        await _work(job, child)
                    nursery.cancel_scope.cancel()
            await child._post.leave(None)
            await parent.link.spend(job.operation.id, child._board.bill)
            return await child.wait()

    def _within(self, parent: SessionContext) -> Parts:
        """The parent's bounds hold below it. A cost budget also makes a child without prices refuse."""
        own, above = self._parts.settings, parent.settings
        costs = [cost for cost in (own.max_cost, above.max_cost) if cost is not None]
        settings = evolve(
            own, max_cost=min(costs, default=None), max_depth=min(own.max_depth, above.max_depth)
        )
        return evolve(self._parts, settings=settings)


async def _work(job: Job, child: Session) -> None:
    if not job.canceled.is_set():
        await child.send(str(job.state["task"]), input_id="task")
    while approvals := (await child.wait()).approvals:
        await child.deny(approvals[0].id, _NOBODY)


async def _pass_cancel_down(job: Job, child: Session) -> None:
    await job.canceled.wait()
    await child.stop(_CANCELED)


async def _pass_spend_up(job: Job, child: Session) -> None:
    board, told = child._board, None
    while True:
        if board.bill == told:
            await board.changed()
        else:
            told = board.bill
            job.progress(board.result.text)
            await job.session.link.spend(job.operation.id, told)


def _outcome(result: Result) -> Outcome:
    if result.status == "limit_reached":
        return Outcome.of("failed", f"The subagent did not finish: {result.reason}.\n{result.text}".strip())
    return Outcome.of("completed" if result.status == "done" and result.turns else "canceled", result.text)
