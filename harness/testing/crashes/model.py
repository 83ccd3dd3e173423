"""The scripted model. Like a real one, it knows only what each request holds."""

from collections.abc import Sequence

from attrs import define, field

from harness.records.content import ToolCall
from harness.records.requests import Request
from harness.testing.crashes.ledger import Ledger
from harness.testing.crashes.plan import Round
from harness.testing.crashes.subject import TASK
from harness.testing.scripted import call


def shell_tool(request: Request) -> str | None:
    """The name of the first tool that takes a `command`."""
    for tool in request.tools:
        match tool.parameters:
            case {"properties": {"command": _}}:
                return tool.name
    return None


@define
class Model:
    """Asks for each job whose call is not in its context. It never repeats a call that it can see."""

    rounds: Sequence[Round]
    ledger: Ledger
    context: str = ""
    """The text of the latest request."""
    called: set[int] = field(factory=set)
    """The jobs whose calls are in the latest request."""
    last_seen: dict[int, int] = field(factory=dict)
    """For each job, the last life in which a request held its result."""

    @property
    def has_task(self) -> bool:
        return TASK in self.context

    def read(self, request: Request, life: int) -> Round | None:
        """Take in a request, and return the round to ask for, if any is left."""
        self.context = "\n".join(item.text for item in request.items)
        parts = (part for item in request.items for part in item.content if isinstance(part, ToolCall))
        self.called = {each.job for each in self.ledger.calls_in(part.arguments for part in parts)}
        self.last_seen |= {job: life for job in self.called if self.results(job)}
        return next((each for each in self.rounds if not self.called.issuperset(each.jobs)), None)

    def ask(self, round: Round, tool: str, life: int) -> list[ToolCall]:
        jobs = (job for job in round.jobs if job not in self.called)
        return [call(tool, command=self.ledger.command(job, life)) for job in jobs]

    def results(self, job: int) -> int:
        """How many results of `job` the latest request holds."""
        return sum(self.context.count(run.receipt) for run in self.ledger.runs(job))
