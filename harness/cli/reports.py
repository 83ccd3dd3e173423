"""The output of `run`: JSON lines, or the answer on standard output and progress on standard error."""

import json
import sys
from collections.abc import AsyncIterator
from typing import Protocol

import click
import trio
from attrs import asdict

from harness.cli.terminal import describe_call, describe_spend, json_line, one_line, print_answer, printable
from harness.core import prompts
from harness.core.results import PendingCall, Result
from harness.errors import HarnessError
from harness.records.content import ToolCall
from harness.records.events import Event
from harness.records.log import CacheMiss, Compaction, Masking, ModelResponse, ServerStatus, ToolCallStatus
from harness.records.usage import Usage
from harness.session import Session

BATCH_LINES = 16


class Report(Protocol):
    """Prints a session's progress and its result."""

    async def follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        """Print events until they end. Called once the command's input is durable."""

    async def ask(self, session: Session) -> bool:
        """Let the user decide the calls that wait for approval, and return whether they did."""

    def finish(self, session_id: str | None, result: Result | None, error: HarnessError | None) -> None:
        """Print the outcome."""


def report_for(as_json: bool) -> Report:
    """Choose JSON output, live output if standard error is a terminal, or plain output."""
    if as_json:
        return JsonReport()
    if not (sys.stderr and sys.stderr.isatty()):
        return PlainReport()
    from harness.cli.live import LiveReport

    return LiveReport()


async def echo(line: str, *, err: bool = False) -> None:
    """Print from a thread, so that a full pipe blocks the report and not the session."""
    await trio.to_thread.run_sync(lambda: click.echo(line, err=err))


class JsonReport:
    """Prints one JSON object per line: the session id, each event, then the result."""

    async def follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        await echo(json_line({"type": "session", "session_id": session.id}))
        lines = []
        async for event in events:
            lines.append(json_line(event.to_json(private=True)))
            # Records that are already logged arrive without waiting, so print them in batches.
            if event.seq is None or event.seq >= session.snapshot.seq or len(lines) == BATCH_LINES:
                await echo("\n".join(lines))
                lines.clear()

    async def ask(self, session: Session) -> bool:
        return False

    def finish(self, session_id: str | None, result: Result | None, error: HarnessError | None) -> None:
        line = {
            "type": "result",
            "session_id": session_id,
            "status": "failed" if error else result.status if result else "stopped",
            "text": result.text if result else "",
            "output": result.output if result else None,
            "reason": str(error) if error else result.reason if result else "",
            "approvals": [_pending(call) for call in result.approvals] if result else [],
            "servers": [_pending(call) for call in result.servers] if result else [],
            "unknown": [_pending(call) for call in result.unknown] if result else [],
            "cut": [_pending(call) for call in result.cut] if result else [],
            "earlier_text": list(result.earlier_text) if result else [],
            "usage": asdict(result.usage if result else Usage()),
            "cost": result.cost if result else None,
            "unreported": result.unreported if result else 0,
            "turns": result.turns if result else 0,
            "seconds": result.seconds if result else 0,
        }
        click.echo(json_line(line))


def _pending(call: PendingCall) -> dict[str, object]:
    return {"id": call.id, "tool": call.tool, "arguments": call.arguments}


class PlainReport:
    """Prints nothing until there is progress, so that a run that fails at once prints one line."""

    shows_text = False
    """Whether `follow` prints the model's text as it comes."""

    async def follow(self, session: Session, events: AsyncIterator[Event]) -> None:
        heading = [f"session {session.id}"]
        async for event in events:
            if lines := progress_lines(event):
                await echo("\n".join(heading + lines), err=True)
                heading = []

    async def ask(self, session: Session) -> bool:
        return False

    def finish(self, session_id: str | None, result: Result | None, error: HarnessError | None) -> None:
        if result and not self.shows_text:
            for text in result.earlier_text:
                click.echo(printable(text), err=True)
        if error or not result:
            return
        print_answer(result.text if result.output is None else json.dumps(result.output, ensure_ascii=False))
        for line in closing_lines(result):
            click.echo(line, err=True)


def progress_lines(event: Event) -> list[str]:
    """Return the lines that report an event, if any."""
    match event.record:
        case ModelResponse(content=content):
            calls = [part for part in content if isinstance(part, ToolCall)]
            return [f"> {call.id} {describe_call(call.name, call.arguments)}" for call in calls]
        case ToolCallStatus(call=call, status=status, final=True):
            left = [f"{call} left processes running, which end with this run unless keep_background is set"]
            return [
                f"< {call} {status}: {one_line(event.text)}",
                *left * (prompts.LEFT_RUNNING in event.text),
            ]
        case ServerStatus(call=call, status="ended", text=text):
            return [f"server {call} has ended: {one_line(text.splitlines()[0])}"]
        case None if event.type == "text_reset":
            return [one_line(event.text, 500)]
        case Compaction(tokens_left_out=tokens):
            return [f"compacted: a summary replaces about {tokens:,} tokens"]
        case Masking(tokens_left_out=tokens):
            return [f"masked: about {tokens:,} tokens of old results"]
        case CacheMiss(text=text):
            return [text]
    return []


def closing_lines(result: Result) -> list[str]:
    """Return the final status line, and instructions for continuing if the session needs them."""
    turns = f"{result.turns} turn{'s' * (result.turns != 1)}"
    lines = [
        f"{result.status}: session {result.session_id}, {turns}, {describe_spend(result.usage, result.cost)}"
    ]
    if result.status == "limit_reached":
        lines.append(
            f"{one_line(result.reason)}: raise the limit to continue with harness resume {result.session_id}"
        )
    if result.unknown:
        lines.append(
            f"the outcome of these calls is unknown: {', '.join(call.id for call in result.unknown)}"
        )
    lines += server_lines(result)
    if result.approvals:
        lines += map(approval_line, result.approvals)
        lines.append(f"decide with harness approve {result.session_id} CALL [--deny]")
    return lines


def server_lines(result: Result) -> list[str]:
    """Name the servers that still run, and say how to end them."""
    ending = f"still runs: end it with harness stop {result.session_id}"
    return [
        f"server {each.id} ({one_line(str(each.arguments.get('command', each.tool)), 40)}) {ending}"
        for each in result.servers
    ]


def approval_line(call: PendingCall) -> str:
    """Describe a call that needs approval. The arguments are never truncated, as the user decides on them."""
    return printable(f"? {call.id} {call.tool} {json.dumps(call.arguments, ensure_ascii=False)}")
