"""`harness demo`: starts an agent, kills it during a command, resumes it, and checks the outcome."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import aclosing, suppress
from itertools import dropwhile
from pathlib import Path

import click
import trio

from harness.cli.demo_agent import QUESTION, SESSION
from harness.cli.reports import progress_lines
from harness.cli.terminal import one_line
from harness.errors import HarnessError, SessionNotFound
from harness.logs import read_events
from harness.records.events import Event
from harness.records.inputs import Input
from harness.stores.file import FileStore
from harness.util.exceptions import ungrouped

TIMEOUT = 60


@click.command()
def demo() -> None:
    """Watch a session survive kill -9. No API key or network is needed."""
    click.secho("The model here is scripted. The commands, the log and the kill -9 are real.\n", bold=True)
    with tempfile.TemporaryDirectory(prefix="harness-demo-") as directory, ungrouped():
        trio.run(_Demo(Path(directory)).run)


class _Demo:
    def __init__(self, directory: Path) -> None:
        self.directory, self.store = directory, FileStore(directory / "sessions")
        self.seen: list[Event] = []

    async def run(self) -> None:
        self.started_at = trio.current_time()
        with trio.move_on_after(TIMEOUT) as scope:
            async with trio.open_nursery() as nursery:
                first = await self._start(nursery, "begin")
                await self._follow_until(
                    lambda event: event.type == "model_response" and self._question_sent()
                )
                first.kill()
                await first.wait()
                self._print(f"kill -9 {first.pid}: the harness is dead, and the build runs on", "red")
                await trio.sleep(1)
                second = await self._start(nursery, "resume")
                self._print(f"process {second.pid} resumes the session from its log", "green")
                await self._follow_until(lambda event: event.type == "closed")
        if scope.cancelled_caught:
            raise HarnessError(f"the demo did not finish within {TIMEOUT} s")
        self._check_outcome()

    async def _start(self, nursery: trio.Nursery, phase: str) -> trio.Process:
        async def run(task_status: trio.TaskStatus[trio.Process]) -> None:
            command = [sys.executable, "-P", "-m", "harness.cli.demo_agent", str(self.directory), phase]
            env = os.environ | {"HARNESS_HOME": str(self.directory)}
            ended = await trio.run_process(command, env=env, check=False, task_status=task_status)
            if ended.returncode > 0:
                raise HarnessError(f"the demo's agent exited with status {ended.returncode}")

        process: trio.Process = await nursery.start(run)
        return process

    async def _follow_until(self, is_last: Callable[[Event], bool]) -> None:
        """Print events up to the one that `is_last` accepts, reading the log as any other process can."""
        while True:
            with suppress(SessionNotFound):
                async with aclosing(
                    read_events(self.store, SESSION, after=len(self.seen), follow=True)
                ) as events:
                    async for event in events:
                        self.seen.append(event)
                        self._print_event(event)
                        if is_last(event):
                            return
            await trio.sleep(0.05)

    def _question_sent(self) -> bool:
        return any(event.text == QUESTION for event in self.seen)

    def _print_event(self, event: Event) -> None:
        if isinstance(event.record, Input) and event.text:
            self._print(f"user:  {event.text}", "yellow")
        elif event.type == "model_response":
            self._print(f"model: {one_line(event.text)}", "cyan")
        for line in progress_lines(event):
            self._print(f"  {line}")

    def _print(self, text: str, colour: str | None = None) -> None:
        click.secho(f"{trio.current_time() - self.started_at:4.1f} s  {text}", fg=colour)

    def _check_outcome(self) -> None:
        starts = (self.directory / "starts").read_text().split()
        replies = [event.text for event in self.seen if event.type == "model_response"]
        if len(starts) != 1 or starts[0] not in replies[-1]:
            raise HarnessError(
                f"the build started {len(starts)} times, and the last reply was {replies[-1]!r}"
            )
        resumed = dropwhile(
            lambda e: not (isinstance(e.record, Input) and e.record.kind == "crash"), self.seen
        )
        if not any(event.text.startswith("built") for event in resumed):
            raise HarnessError("the build ended before the kill: this machine is too busy for the demo")
        requests = sum(event.type == "turn" for event in self.seen)
        click.secho(
            f"\nThe build ran once, as process {starts[0]}, and its result was delivered after the kill.\n"
            f"{requests} model requests in all, and none was a poll.",
            bold=True,
        )
