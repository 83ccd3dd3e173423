"""Triage a batch of tickets concurrently, with typed answers.

Each ticket has its own session and input id, so a second run sends no request for a finished ticket.
"""

import json
import tempfile
from dataclasses import dataclass
from typing import Literal

import trio

import harness
from harness.testing import ScriptedModel

TICKETS = {"t1": "The site is down.", "t2": "There is a typo on the front page.", "t3": "Payments are down."}


@dataclass
class Triage:
    severity: Literal["low", "high"]


model = ScriptedModel(
    lambda request: json.dumps({"severity": "high" if "down" in request.items[-1].text else "low"})
)


async def triage_all(store: str) -> dict[str, Triage | None]:
    agent = harness.Agent(model, instructions="Triage the ticket.", output=Triage, store=store)
    limiter = trio.CapacityLimiter(10)
    answers: dict[str, Triage | None] = {}

    async def triage(ticket: str, text: str) -> None:
        async with limiter:
            answers[ticket] = (await agent.run(text, session=ticket, input_id="triage")).output

    async with trio.open_nursery() as nursery:
        for ticket, text in TICKETS.items():
            nursery.start_soon(triage, ticket, text)
    return answers


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        first, again = trio.run(triage_all, directory), trio.run(triage_all, directory)
    print(first)
    assert again == first
    assert sorted(request.items[-1].text for request in model.requests) == sorted(TICKETS.values())
