"""The outside count of effects.

A command's effect is a connection to the ledger. Its output is a random receipt that the ledger makes for
that one run, so a subject can neither hide a run nor show the model a result without one. The command ends
when the ledger lets it.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

import trio
from attrs import define, field

_TICKET = re.compile(r"ticket-[0-9a-f]{12}")


@define
class Call:
    """A command that the model asked for. `life` is the number of kills before that."""

    job: int
    life: int
    runs: list["Run"] = field(factory=list)


@define
class Run:
    life: int
    receipt: str = field(factory=lambda: f"receipt-{secrets.token_hex(6)}")
    ended_in: int = 0
    """The life in which the command got its receipt."""


class Ledger:
    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}
        self._port = 0

    async def start(self, nursery: trio.Nursery, on_run: Callable[[Call], Awaitable[Run]]) -> None:
        """Listen on loopback. A command runs until `on_run` returns."""
        serve = partial(trio.serve_tcp, partial(self._serve, on_run), 0, host="127.0.0.1")
        listeners: list[trio.SocketListener] = await nursery.start(serve)
        self._port = listeners[0].socket.getsockname()[1]

    def command(self, job: int, life: int) -> str:
        """Return a new shell command for `job`."""
        ticket = f"ticket-{secrets.token_hex(6)}"
        self.calls[ticket] = Call(job, life)
        return f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{self._port}; echo {ticket} >&3; cat <&3'"

    def calls_in(self, texts: Iterable[str]) -> list[Call]:
        tickets = (ticket for text in texts for ticket in _TICKET.findall(text))
        return [self.calls[ticket] for ticket in tickets if ticket in self.calls]

    def runs(self, job: int) -> list[Run]:
        runs = (run for call in self.calls.values() if call.job == job for run in call.runs)
        return sorted(runs, key=lambda run: run.life)

    async def _serve(self, on_run: Callable[[Call], Awaitable[Run]], stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            # `echo` writes the ticket at once, and loopback does not split so few bytes.
            if call := self.calls.get((await stream.receive_some(64)).decode("latin-1").strip()):
                await stream.send_all(f"{(await on_run(call)).receipt}\n".encode())
