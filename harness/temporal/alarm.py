"""Starts a session's workflow when its first wait is due. Until then the session has no workflow.

A session has one alarm, which each rest with a deadline replaces. An alarm that outlasts its wait finds the
session at rest, and changes nothing.
"""

from datetime import timedelta
from itertools import count

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from harness.core.retry import backoff
from harness.temporal.workflow import LONGEST_PAUSE, TASK_TIMEOUT, SessionWorkflow, Start, workflow_id


async def set_alarm(temporal: Client, queue: str, start: Start, delay: float) -> None:
    await temporal.start_workflow(
        AlarmWorkflow.run,
        start,
        id=f"{workflow_id(queue, start.session_id)}/alarm",
        task_queue=queue,
        start_delay=timedelta(seconds=max(delay, 0)),
        id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        task_timeout=TASK_TIMEOUT,
    )


@workflow.defn(name="harness.alarm", sandboxed=False)
class AlarmWorkflow:
    @workflow.run
    async def run(self, start: Start) -> None:
        for attempt in count(1):
            try:
                await workflow.start_child_workflow(
                    SessionWorkflow.run,
                    start,
                    id=workflow_id(workflow.info().task_queue, start.session_id),
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    task_timeout=TASK_TIMEOUT,
                )
                return
            except WorkflowAlreadyStartedError:  # That run may have let the session go already.
                await workflow.sleep(backoff(attempt, 1, LONGEST_PAUSE))
