"""An agent whose scripted model obeys the latest message, on whichever machine is asked.

run COMMAND   one command, then its result as the answer
spin N        N turns, all but the last with a call that does nothing
work N S      the same, with a command and a function that each add a mark to `effects` within S seconds

The file `enough` ends any `work`. A reply with calls starts with the name of the machine that asked for it.
"""

import asyncio
import random
import secrets
from functools import partial
from pathlib import Path

import harness
from harness.protocols import AssistantItem, Request, UserItem
from harness.testing import ScriptedModel, call
from harness.testing.scripted import Step

DONE = "Done."


def agent(machine: str, workspace: Path, sandbox: str | None = None) -> harness.Agent:
    async def nothing() -> None:
        """Do nothing."""

    async def charge(mark: str, seconds: float) -> str:
        """Have an effect that must not be repeated."""
        with open(workspace / "effects", "a") as effects:
            effects.write(f"{mark}\n")
        await asyncio.sleep(seconds)
        return mark

    return harness.Agent(
        ScriptedModel(partial(_reply, machine, workspace)),
        tools=[harness.tools.bash(), nothing, charge],
        workspace=workspace,
        settings=harness.Settings(grace=600),
        operations=harness.Worker(sandbox) if sandbox else None,
    )


def _reply(machine: str, workspace: Path, request: Request) -> Step:
    replies = 0
    for item in reversed(request.items):
        replies += isinstance(item, AssistantItem)
        match item.text.split(" ", 1) if isinstance(item, UserItem) else None:
            case ["run", command]:
                return request.items[-1].text if replies else [machine, call("Bash", command=command)]
            case ["spin", turns]:
                return [machine, call("nothing")] if replies + 1 < int(turns) else DONE
            case ["work", job]:
                turns, longest = job.split()
                if replies + 1 >= int(turns) or (workspace / "enough").exists():
                    return DONE
                mark, seconds = secrets.token_hex(8), random.uniform(0.2, 1) * float(longest)
                return [
                    machine,
                    call("Bash", command=f"echo {mark} >>effects; sleep {seconds:.1f}; echo {mark}"),
                    call("charge", mark=secrets.token_hex(8), seconds=random.uniform(0, seconds)),
                ]
    return DONE
