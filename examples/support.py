"""A support service on FastAPI: each customer has their own deps and instructions, and staff approve refunds.

Running this file plays one ticket against the service, and reads its spans with the OpenTelemetry SDK.
A scripted model stands in for a real one, and dicts stand in for the shop's database and its logins.
"""

import json
import os
import tempfile
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import trio
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.testclient import TestClient
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, Field

import harness
from harness import aio
from harness.protocols import ToolCall
from harness.records import Approval
from harness.testing import ScriptedModel, call


@dataclass
class Customer:
    name: str
    orders: set[str]
    refund_limit: float
    """A larger refund waits for staff."""


CUSTOMERS = {"ada": Customer("Ada", {"A7"}, 20), "bob": Customer("Bob", {"A8"}, 100)}
CUSTOMER_TOKENS = {"token-of-ada": "ada", "token-of-bob": "bob"}
STAFF_TOKENS = {"token-of-sam": "sam@example.com"}
EARLIER_MESSAGES = {
    "ada@1": [
        {"role": "user", "content": "Where is order A7?"},
        {"role": "assistant", "content": "It arrives on Monday."},
    ]
}
REFUNDS: dict[str, tuple[str, float]] = {}


class Refund(BaseModel):
    order: str = Field(pattern="^A[0-9]+$")
    euros: float = Field(gt=0, le=500)


class Answer(BaseModel):
    text: str = Field(description="What to tell the customer.")
    resolved: bool


def over_the_limit(arguments: Mapping[str, Any], customer: Customer) -> bool:
    return bool(arguments["request"]["euros"] > customer.refund_limit)


@harness.tool(needs_approval=over_the_limit, idempotent=True)
async def refund(request: Refund, context: harness.ToolContext[Customer]) -> Refund:
    """Refund part of one of the customer's orders."""
    if request.order not in context.deps.orders:
        raise harness.ToolError(f"This customer has no order {request.order}.")
    REFUNDS[context.key] = (request.order, request.euros)  # A second run after a crash has the same key.
    return request


def instructions(customer: Customer) -> str:
    return f"You help {customer.name}, whose orders are {', '.join(sorted(customer.orders))}."


def script(request: harness.protocols.Request) -> ToolCall | str:
    """Asks for too much, corrects itself, and then repeats what the tool said."""
    last = request.items[-1].text
    if "broken" in last:
        return call("refund", request={"order": "A7", "euros": 8000})
    if "500" in last:
        return call("refund", request={"order": "A7", "euros": 80})
    return json.dumps({"text": last, "resolved": True})


model = ScriptedModel(script)
agent = harness.Agent(model, name="support", instructions=instructions, tools=[refund], output=Answer)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncGenerator[dict[str, aio.Host[Answer]]]:
    # A session's id names its customer, so that the host can make the deps again after a restart.
    async with aio.Host(
        "sessions", lambda _: agent, deps_for=lambda session: CUSTOMERS[session.partition("@")[0]]
    ) as host:
        yield {"host": host}


app = FastAPI(lifespan=lifespan)
tracer = trace.get_tracer("shop")
Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


def the_host(request: Request) -> aio.Host[Answer]:
    host: aio.Host[Answer] = request.state.host
    return host


def own_session(ticket: int, bearer: Bearer) -> str:
    if bearer.credentials not in CUSTOMER_TOKENS:
        raise HTTPException(403)
    return f"{CUSTOMER_TOKENS[bearer.credentials]}@{ticket}"


def staff_member(bearer: Bearer) -> str:
    if bearer.credentials not in STAFF_TOKENS:
        raise HTTPException(403)
    return STAFF_TOKENS[bearer.credentials]


Host = Annotated[aio.Host[Answer], Depends(the_host)]
Session = Annotated[str, Depends(own_session)]
Staff = Annotated[str, Depends(staff_member)]


class Message(BaseModel):
    text: str


@app.put("/tickets/{ticket}/messages/{message_id}")
async def send(message_id: str, message: Message, session: Session, host: Host) -> Answer | None:
    """Return the answer, or null while a refund waits for staff. Repeating the request is safe."""
    input_id = f"message/{message_id}"
    with tracer.start_as_current_span("message"):
        await host.send(session, message.text, input_id=input_id, history=EARLIER_MESSAGES.get(session))
        return (await host.wait(session, input_id=input_id)).output


@app.get("/staff/{session}/refunds")
async def waiting(session: str, _: Staff, host: Host) -> dict[str, Refund]:
    approvals = (await host.wait(session)).approvals
    return {each.id: Refund.model_validate(each.arguments["request"]) for each in approvals}


@app.put("/staff/{session}/refunds/{call_id}")
async def approve(session: str, call_id: str, edited: Refund, staff: Staff, host: Host) -> Answer | None:
    with tracer.start_as_current_span("approval"):
        await host.approve(session, call_id, arguments={"request": edited.model_dump()}, by=staff)
        return (await host.wait(session)).output


@app.exception_handler(harness.HarnessError)
async def refuse(request: Request, error: harness.HarnessError) -> JSONResponse:
    if isinstance(error, harness.InputError | harness.SessionNotFound):
        return JSONResponse({"error": str(error)}, 400 if isinstance(error, harness.InputError) else 404)
    return JSONResponse({"error": "Please try again later."}, 503)


async def approvers(session: str) -> list[str]:
    events = harness.read_events(harness.FileStore("sessions"), session)
    inputs = [event.record.payload async for event in events if event.type == "input"]
    return [each.by for each in inputs if isinstance(each, Approval)]


def main() -> None:
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))  # With a real exporter: BatchSpanProcessor.
    trace.set_tracer_provider(provider)
    ada, bob, sam = ({"Authorization": f"Bearer token-of-{name}"} for name in ("ada", "bob", "sam"))
    complaint = {"text": "A7 came broken."}

    with TestClient(app) as client:
        assert client.put("/tickets/1/messages/m1", json=complaint, headers=ada).json() is None
    first, second = model.requests
    assert "You help Ada, whose orders are A7." in first.instructions
    assert [item.text for item in first.items][:2] == ["Where is order A7?", "It arrives on Monday."]
    assert "less than or equal to 500" in second.items[-1].text  # Refused before staff were asked.

    with TestClient(app) as client:  # The service has restarted, and the refund still waits.
        ((call_id, asked),) = client.get("/staff/ada@1/refunds", headers=sam).json().items()
        url, edited = f"/staff/ada@1/refunds/{call_id}", {**asked, "euros": 50}
        assert client.put(url, json=edited, headers=ada).status_code == 403 and not REFUNDS
        answer = client.put(url, json=edited, headers=sam).json()
        assert model.requests[-1].items[-1].text.endswith('{"order":"A7","euros":50.0}')
        assert client.put("/tickets/1/messages/m1", json=complaint, headers=ada).json() == answer
        assert len(model.requests) == 3

        client.put("/tickets/1/messages/m1", json=complaint, headers=bob)  # Under his limit, but not his.
        assert "You help Bob" in model.requests[-1].instructions
        assert "This customer has no order A7." in model.requests[-1].items[-1].text
    assert list(REFUNDS.values()) == [("A7", 50)]
    assert "sam@example.com" not in str(model.requests)
    assert trio.run(approvers, "ada@1") == ["sam@example.com"]

    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans if span.context}
    edges = {(names[span.parent.span_id], span.name) for span in spans if span.parent}
    assert edges >= {
        ("message", "invoke_agent support"),
        ("approval", "invoke_agent support"),
        ("invoke_agent support", "chat scripted"),
        ("invoke_agent support", "execute_tool refund"),
    }
    assert not any("broken" in span.to_json() for span in spans)
    print(answer, *(f"{parent} > {child}" for parent, child in sorted(edges)), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
