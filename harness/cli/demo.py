"""`harness demo`: starts a harness, kills it in mid-command, resumes it, and checks what happened."""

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

PATIENCE = 60


@click.command()
def demo() -> None:
    """Watch a session survive kill -9. It needs no key and no network."""
    click.secho("The model here is scripted. The commands, the log and the kill -9 are real.\n", bold=True)
    with tempfile.TemporaryDirectory(prefix="harness-demo-") as folder, ungrouped():
        trio.run(_Demo(Path(folder)).play)


class _Demo:
    def __init__(self, folder: Path) -> None:
        self.folder, self.store = folder, FileStore(folder / "sessions")
        self.seen: list[Event] = []

    async def play(self) -> None:
        self.began = trio.current_time()
        with trio.move_on_after(PATIENCE) as scope:
            async with trio.open_nursery() as nursery:
                first = await self._start(nursery, "begin")
                await self._narrate(lambda event: event.type == "model_response" and self._asked())
                first.kill()
                await first.wait()
                self._say(f"kill -9 {first.pid}: the harness is dead, and the build runs on", "red")
                await trio.sleep(1)
                second = await self._start(nursery, "resume")
                self._say(f"process {second.pid} resumes the session from its log", "green")
                await self._narrate(lambda event: event.type == "closed")
        if scope.cancelled_caught:
            raise HarnessError(f"the demo did not end within {PATIENCE} s")
        self._verdict()

    async def _start(self, nursery: trio.Nursery, phase: str) -> trio.Process:
        async def run(task_status: trio.TaskStatus[trio.Process]) -> None:
            command = [sys.executable, "-P", "-m", "harness.cli.demo_agent", str(self.folder), phase]
            env = os.environ | {"HARNESS_HOME": str(self.folder)}
            ended = await trio.run_process(command, env=env, check=False, task_status=task_status)
            if ended.returncode > 0:
                raise HarnessError(f"the demo's agent exited with status {ended.returncode}")

        process: trio.Process = await nursery.start(run)
        return process

    async def _narrate(self, is_last: Callable[[Event], bool]) -> None:
        """It reads the log from outside, as any process may."""
        while True:
            with suppress(SessionNotFound):
                async with aclosing(
                    read_events(self.store, SESSION, after=len(self.seen), follow=True)
                ) as events:
                    async for event in events:
                        self.seen.append(event)
                        self._tell(event)
                        if is_last(event):
                            return
            await trio.sleep(0.05)

    def _asked(self) -> bool:
        return any(event.text == QUESTION for event in self.seen)

    def _tell(self, event: Event) -> None:
        if isinstance(event.record, Input) and event.text:
            self._say(f"user:  {event.text}", "yellow")
        elif event.type == "model_response":
            self._say(f"model: {one_line(event.text)}", "cyan")
        for line in progress_lines(event):
            self._say(f"  {line}")

    def _say(self, text: str, colour: str | None = None) -> None:
        click.secho(f"{trio.current_time() - self.began:4.1f} s  {text}", fg=colour)

    def _verdict(self) -> None:
        starts = (self.folder / "starts").read_text().split()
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
