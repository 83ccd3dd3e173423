# mypy: ignore-errors
"""What the adapters on DBOS share: one workflow with a fixed id, in SQLite."""

import asyncio
import os
import subprocess

from dbos import DBOS, SetWorkflowID

os.chdir(os.environ["CRASH_STATE"])
DBOS(config={"name": "agent", "system_database_url": "sqlite:///dbos.db"})


@DBOS.step()
async def shell(command: str) -> str:
    """Run a shell command."""
    done = await asyncio.to_thread(subprocess.run, command, shell=True, capture_output=True, text=True)
    return done.stdout


def finish(workflow) -> None:
    """Start the workflow, or wait for the one that the launch recovers."""

    async def main() -> None:
        DBOS.launch()
        if await DBOS.get_workflow_status_async("s"):
            handle = await DBOS.retrieve_workflow_async("s")
        else:
            with SetWorkflowID("s"):
                handle = await DBOS.start_workflow_async(workflow, os.environ["CRASH_TASK"])
        await handle.get_result()

    try:
        asyncio.run(main())
    finally:
        DBOS.destroy()
