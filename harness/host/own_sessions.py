"""Tells a host's own sessions from those of other programs that share its store."""

from collections.abc import Container
from contextlib import aclosing

from harness.host.supervisor import logger
from harness.logs.snapshots import snapshot_state
from harness.protocols import SessionInfo, Store
from harness.records.classes import define
from harness.records.log import Setup

_COMMAND = "the harness command"


@define
class _Opener:
    """The program that opened a session last, as of the record `seq`."""

    seq: int = 0
    program: str = ""
    """Empty in the logs of release 0.1.0, which any host may resume."""


class OwnSessions:
    """Reads each record once, and takes no lock, which would be in the way of the session's own program."""

    def __init__(self, store: Store, program: str) -> None:
        self._store, self._program = store, program
        self._openers: dict[str, _Opener] = {}
        self._reported = {_COMMAND}

    async def include(self, info: SessionInfo) -> bool:
        opener = self._openers.get(info.id)
        if not opener or opener.seq > info.last_seq:
            opener = self._openers[info.id] = _Opener()
        if opener.seq < info.last_seq:
            await self._read(info.id, opener)
        if opener.program in ("", self._program):
            return True
        if opener.program not in self._reported:
            self._reported.add(opener.program)
            message = "this host's program is %r, so it does not resume the sessions of %r, such as %s"
            logger.warning(message, self._program, opener.program, info.id)
        return False

    def forget_all_but(self, session_ids: Container[str]) -> None:
        self._openers = {key: each for key, each in self._openers.items() if key in session_ids}

    async def _read(self, session_id: str, opener: _Opener) -> None:
        if not opener.seq and (state := await snapshot_state(self._store, session_id)):
            opener.seq, opener.program = state.seq, _program_of(state.setup)
        async with aclosing(self._store.read(session_id, after=opener.seq)) as commits:
            async for commit in commits:
                opener.seq = commit.last_seq
                for record in commit.records:
                    if isinstance(record, Setup):
                        opener.program = _program_of(record)


def _program_of(setup: Setup) -> str:
    return setup.program if setup.launch is None else _COMMAND
