"""One session: start the subject, kill it at each planned point, and start it again until it ends.

Only progress that the model or the ledger sees can schedule a kill, so none falls in the subject's start-up.
A scheduled kill falls after its delay or at the next such progress, whichever comes first, so no subject
outruns it.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import trio
from attrs import define, field

from harness.errors import ConfigError
from harness.records.requests import Request
from harness.testing.crashes.ledger import Call, Ledger, Run
from harness.testing.crashes.model import Model, shell_tool
from harness.testing.crashes.pace import Event, Pace
from harness.testing.crashes.plan import Kill, Round
from harness.testing.crashes.subject import Subject
from harness.testing.crashes.verdict import Outcome
from harness.testing.server import HttpError, ProviderServer
from harness.util.exceptions import ungrouped

POLLING = 2
"""Seconds that a restarted subject may take to notice its unfinished work."""
SURVIVED = (
    "the agent still sent requests after its process was killed, so the command is only a launcher. "
    "Name the agent's own program, start it with exec, or give --kill group"
)


@define
class _Life:
    """One process of the subject."""

    key: str
    kill: Kill | None = None
    timer: trio.CancelScope = field(factory=trio.CancelScope)
    """Ends at the scheduled kill, or else when the subject has been silent for too long."""
    progressed: trio.Event = field(factory=trio.Event)
    ended: trio.Event = field(factory=trio.Event)


class Trial:
    def __init__(
        self,
        subject: Subject,
        rounds: Sequence[Round],
        pace: Pace,
        timeout: float,
        on_kill: Callable[[], object],
    ) -> None:
        self._subject, self._pace, self._timeout, self._on_kill = subject, pace, timeout, on_kill
        self._ledger = Ledger()
        self._model = Model(rounds, self._ledger)
        self._server = ProviderServer(self._on_request, keep=1)
        self._planned = {each: each.kill for each in rounds if each.kill}
        self._kills: list[Kill] = []
        self._life = _Life("crash-key-0")
        self._late_requests = Counter[str]()
        self._dead: dict[str, int] = {}
        """The number of each killed life, by its key."""
        self._refused: list[int] = []
        """The life in which each refused request was sent."""
        self._answered = False

    async def run(self) -> Outcome:
        with ungrouped():
            async with self._server, trio.open_nursery() as nursery, self._subject:
                await self._ledger.start(nursery, self._on_run)
                failure = await self._supervise()
                nursery.cancel_scope.cancel()
        if failure and (line := self._subject.last_line()):
            failure += f"; its last output: {line}"
        if not self._kills:
            raise ConfigError(f"before any kill, the subject {failure or 'ran none of the commands'}")
        return Outcome(self._kills, self._model, self._refused, failure)

    async def _supervise(self) -> str | None:
        """Return why the session did not finish, if it did not."""
        while True:
            life = self._life
            self._pace.note("restart" if self._kills else "start")
            life.timer.deadline = trio.current_time() + self._timeout
            process = await self._subject.start(self._server.url, life.key)
            with life.timer:
                await process.wait()
            self._refused += [len(self._kills)] * (len(self._server.refusals) - len(self._refused))
            if process.returncode is not None:
                return self._judge_exit(process.returncode)
            if not life.kill:
                return f"made no progress for {self._timeout:g} s"
            self._subject.kill(life.kill.target)
            await process.wait()
            self._dead[life.key] = len(self._kills)
            self._kills.append(life.kill)
            self._life = _Life(f"crash-key-{len(self._kills)}")
            life.ended.set()
            self._on_kill()

    def _judge_exit(self, code: int) -> str | None:
        if code:
            return f"exited with status {code}"
        if not self._server.requests:
            return "sent no request to $OPENAI_BASE_URL or $ANTHROPIC_BASE_URL"
        if not self._model.context:
            return "offered no tool with a `command` argument"
        if not self._model.has_task:
            return "did not give the model $CRASH_TASK"
        return None if self._answered else "exited before the model's answer"

    async def _on_request(self, request: Request) -> object:
        life, headers = self._life, self._server.requests[-1].headers
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if key in self._dead:
            if self._survived(key, request):
                raise ConfigError(SURVIVED)
            return HttpError(503)
        if not (tool := shell_tool(request)):
            return "No comment."  # A request on the side, such as for a title.
        round = self._model.read(request, len(self._kills))
        if await self._killed_by("request"):
            return HttpError(503)
        if not self._model.has_task:
            return "I was given no task."
        self._answered = round is None
        if round is None:
            return "Done."
        if self._schedule(round, "request", 0):
            await life.ended.wait()
            return HttpError(503)
        self._schedule(round, "reply", self._pace.usual("reply", "command"))
        self._pace.note("reply")
        return self._model.ask(round, tool, len(self._kills))

    def _survived(self, key: str, request: Request) -> bool:
        """One request may have been on its way at the kill, but not with a result from after it."""
        self._late_requests[key] += 1
        runs = (run for call in self._ledger.calls.values() for run in call.runs)
        later = [run.receipt for run in runs if run.ended_in > self._dead[key]]
        return self._late_requests[key] > 1 or any(r in item.text for item in request.items for r in later)

    async def _on_run(self, call: Call) -> Run:
        call.runs.append(run := Run(len(self._kills)))
        await self._hold(call, run)
        run.ended_in = len(self._kills)
        return run

    async def _hold(self, call: Call, run: Run) -> None:
        """Return when the command should end."""
        life = self._life
        if await self._killed_by("command"):
            return
        if call.life != run.life:
            return  # A process's first request follows, which is slow and must not set the pace.
        round = next(each for each in self._model.rounds if call.job in each.jobs)
        # Only the round's last command counts, whether the subject runs them in turn or all at once.
        if all(map(self._ledger.runs, round.jobs)):
            handling = self._pace.usual("result", "request")
            # The subject gets its usual time to store the results of the round's other commands.
            if self._schedule(round, "command", handling, after=handling):
                await life.ended.wait()
                return
            if self._schedule(round, "long command", handling, after=handling):
                await life.ended.wait()
                with trio.move_on_after(2 * self._pace.usual("start", "request") + POLLING):
                    await self._life.progressed.wait()
                return
            self._schedule(round, "result", handling)
        self._pace.note("result")

    def _schedule(self, round: Round, moment: str, span: float, after: float = 0) -> bool:
        """Schedule the round's kill, if it is for this moment, within `span` seconds from `after`."""
        if not (kill := self._planned.get(round)) or kill.moment != moment:
            return False
        self._life.kill = self._planned.pop(round)
        self._life.timer.deadline = trio.current_time() + after + span * kill.fraction
        return True

    async def _killed_by(self, event: Event) -> bool:
        """Note progress. If a kill is scheduled, make it now."""
        life = self._life
        life.progressed.set()
        self._pace.note(event)
        if not life.kill:
            life.timer.deadline = trio.current_time() + self._timeout
            return False
        life.timer.cancel()
        await life.ended.wait()
        return True
