"""Turns typed lines into inputs. The session is opened by the first line that needs it."""

import re
from collections.abc import AsyncIterable
from contextlib import aclosing, suppress
from typing import Any

import trio

from harness import logs
from harness.actors.registry import ModelRegistry
from harness.cli.asking import kind_of
from harness.cli.chat.typed import attachments, run_command
from harness.cli.chat.view import View
from harness.cli.environment import command_environment
from harness.cli.launch import REMEMBERED, config_for, launch
from harness.cli.live import watch_output
from harness.cli.reports import server_lines
from harness.cli.show.transcript import Transcript
from harness.cli.terminal import describe_spend
from harness.core.results import PendingCall, PendingWait, Result, result_of
from harness.core.state import State
from harness.errors import HarnessError, InputError, ModelError, SessionClosed, SessionNotFound
from harness.llm.catalogue import model
from harness.logs.queries import replay
from harness.methods import Submission
from harness.protocols import Store
from harness.records.inputs import Note
from harness.session import Session
from harness.tools.registry import BUILT_IN
from harness.undo import undo
from harness.util.exceptions import ungrouped
from harness.util.sources import SystemSources
from harness.util.variables import mask_variables

COMMANDS = {
    "approve": ("[CALL|all]", "Let a call run. CALL may be left out if only one waits."),
    "always": ("[CALL]", "Let a call run, and all of its kind until you leave."),
    "deny": ("[CALL|all] [REASON]", "Refuse a call. The model reads the reason."),
    "cancel": ("[CALL|all] [REASON]", "End a running call. The others go on."),
    "stop": ("", "Drop the reply and cancel every call, as Ctrl-C does."),
    "undo": ("", "Restore the files that were written or edited in the last turn."),
    "new": ("", "Start a new session."),
    "compact": ("", "Summarise the older part of the context."),
    "model": ("[PROVIDER/NAME]", "Show the model, or change it."),
    "fork": ("[TURN] [NEW]", "Continue in a copy of this session, by default from its last turn."),
    "help": ("", "Show this."),
    "exit": ("", "Leave, as Ctrl-D does. Commands run on."),
}
KEYS = """@FILE attaches a file or an image. !COMMAND runs a command, and the model reads its output.
Enter sends, also while the agent works. Alt-Enter adds a line. Up and Ctrl-R recall earlier ones.
Tab completes. Ctrl-G opens $EDITOR. Ctrl-C clears the line or, if it is empty, interrupts."""
RECAP = 30
"""How many records of a session that is continued are shown again."""
DETACH_TIMEOUT = 3
"""The seconds that a reply or a function gets to finish on exit."""


async def read_session(session_id: str | None, options: dict[str, Any]) -> tuple[str, State]:
    """The id of the session to chat in, and its state, which is only shown."""
    if session_id is None:
        return SystemSources().new_id(), State()
    with suppress(SessionNotFound):
        return session_id, await replay(options["store"], session_id)
    return session_id, State()


class Conversation:
    def __init__(self, session_id: str, found: State, options: dict[str, Any], view: View) -> None:
        self._id, self._found, self._options, self._view = session_id, found, dict(options), view
        config = config_for(options, found)
        self._provider = config.model.partition("/")[0]
        self._endpoint: dict[str, Any] = {
            key: options.get(key) or (config.launch or {}).get(key) for key in ("base_url", "body")
        }
        self._session: Session | None = None
        """The latest session, which may have closed."""
        self._before = _last_result(session_id, found)
        self._closed = trio.Event()
        self._closed.set()
        self._window = 0
        self._opening = trio.Lock()
        self._always: set[str] = set()
        """The kinds of call that need no question."""
        self._commands: set[trio.CancelScope] = set()
        self._launched = config.launch or {}
        self.workspace = config.workspace
        view.snapshot, view.model = self._snapshot, config.model
        view.files = None if "worker" in self._launched else config.workspace
        view.fullness = self._fullness
        view.allowed = lambda call: bool(self._always) and kind_of(call, view.files) in self._always

    async def run(self, lines: AsyncIterable[str]) -> None:
        """Handle lines until `/exit`. A cancellation makes a hard stop."""
        try:
            with ungrouped():
                async with trio.open_nursery() as self._holders:
                    await self._begin()
                    async for line in lines:
                        try:
                            if not await self._obey(line):
                                break
                        except HarnessError as error:
                            self._view.tell(str(error), "red")
                    await self._leave()
        finally:
            self._farewell()

    async def _obey(self, line: str) -> bool:
        if line.startswith("!") and line[1:].strip():
            self._commands.add(scope := trio.CancelScope())
            self._holders.start_soon(self._run_command, line[1:].strip(), scope)
            return True
        if not (command := re.fullmatch(r"/([a-z]+)(?:\s+(.*))?", line.rstrip(), re.I | re.S)):
            files = await trio.to_thread.run_sync(attachments, line, self.workspace)
            await (await self._open()).send([line, *files])
            return True
        rest = command[2] or ""
        match command[1].lower():
            case "exit" | "quit":
                return False
            case "approve" | "always" | "deny" | "cancel" as verb:
                await self._decide(verb, rest)
            case "stop":
                await self._stop()
            case "undo":
                if not self._snapshot().seq:
                    raise InputError("there is nothing to undo yet")
                self._view.tell((await undo(await self._open())).text, "yellow")
            case "new":
                await self._new()
            case "compact":
                if not self._snapshot().turns and not self._found.seq:
                    raise InputError("there is nothing to compact yet")
                await (await self._open()).compact()
            case "model":
                await self._choose(rest)
            case "fork":
                await self._fork(rest.split())
            case "help":
                rows = (f"{f'/{name} {usage}':<29} {text}" for name, (usage, text) in COMMANDS.items())
                self._view.tell("\n".join([*rows, KEYS]))
            case unknown:
                raise InputError(f"there is no /{unknown}: see /help. To send it, put a space before it.")
        return True

    async def _run_command(self, command: str, scope: trio.CancelScope) -> None:
        self._view.tell(f"\n! {command}", "bold")
        try:
            with scope:
                status, output = await run_command(command, self.workspace, command_environment())
                self._view.tell(f"{output}\n[exit status {status}]".lstrip("\n"), "none")
                note = (
                    f"[harness] The user ran this command, with exit status {status}:\n{command}\n\n{output}"
                )
                await (await self._open()).submit(Submission(Note(mask_variables(note))))
            if scope.cancelled_caught:
                self._view.tell("your command was interrupted", "yellow")
        except HarnessError as error:
            self._view.tell(str(error), "red")
        finally:
            self._commands.discard(scope)

    def _end_commands(self) -> None:
        for scope in self._commands:
            scope.cancel()

    async def _stop(self) -> None:
        now = self._snapshot()
        if self._commands:
            self._end_commands()
        elif (
            self._session
            and not self._closed.is_set()
            and (now.status == "working" or now.running or now.approvals or now.waiting)
        ):
            await self._session.stop("the user interrupted it")
            await self._closed.wait()
        else:
            self._view.tell("nothing is running; Ctrl-D leaves")

    async def _decide(self, verb: str, rest: str) -> None:
        now = self._snapshot()
        calls, reason = _chosen(
            verb, (*now.running, *now.waiting) if verb == "cancel" else now.approvals, rest
        )
        session = await self._open()
        if verb == "always":
            self._always |= {kind_of(call, self._view.files) for call in now.approvals if call.id in calls}
            await self._approve_allowed(session)
            return
        for call in calls:
            if verb == "approve":
                await session.approve(call)
            elif verb == "deny":
                await session.deny(call, reason)
            elif len(calls) == 1 or call in session.runtime.state.calls:
                await session.cancel(call, reason)

    async def _approve_allowed(self, session: Session) -> None:
        for call in filter(self._view.allowed, session.snapshot.approvals):
            with suppress(InputError, SessionClosed):  # It has been decided or cancelled meanwhile.
                await session.approve(call.id, by="always")

    async def _new(self) -> None:
        """The new session keeps the options of this one, even those that came from its log."""
        given = {name: value for name, value in self._options.items() if value not in (None, (), {})}
        kept = {name: value for name, value in self._launched.items() if name in (*REMEMBERED, "settings")}
        if self._found.seq:
            kept["tools"] = [tool.name for tool in self._found.setup.tools if tool.name in BUILT_IN]
        self._options |= kept | {"model": self._view.model, "workspace": self.workspace} | given
        if self._view.model.partition("/")[0] != self._provider:
            self._options |= dict.fromkeys((*self._endpoint, "flex"))
        self._options["settings"] = kept.get("settings", {}) | given.get("settings", {})
        await self._switch(SystemSources().new_id(), State())
        self._view.tell(f"now in the new session {self._id}", "yellow")

    async def _switch(self, session_id: str, found: State) -> None:
        await self._leave()
        self._farewell()
        self._always.clear()
        self._id, self._found, self._session = session_id, found, None
        self._before = _last_result(session_id, found)

    async def _choose(self, name: str) -> None:
        if name:
            # One provider's key must not go to another's server, nor its fields into another's requests.
            same = name.partition("/")[0].lower() == self._provider
            endpoint = self._endpoint if same else dict.fromkeys(self._endpoint)
            chosen = model(name, **endpoint)
            if self._session and not self._closed.is_set():
                await self._session.configure(model=chosen)
            self._options |= {"model": chosen.name, **endpoint}
            self._view.model = chosen.name
        self._view.tell(f"the model is {self._view.model}")

    async def _fork(self, words: list[str]) -> None:
        store, parent = self._options["store"], self._id
        if not self._snapshot().seq:
            raise InputError("there is nothing to fork yet")
        given = words.pop(0) if words and re.fullmatch(r"-?[0-9]{1,9}", words[0]) else None
        if len(words) > 1:
            raise InputError("/fork takes a turn's number and the new session's id, or one of them")
        turn = int(given) if given else await _last_turn(store, parent)
        child = await logs.fork(store, parent, turn=turn, session=words[0] if words else None)
        await self._switch(child, await replay(store, child))
        self._view.tell(f"now in session {child}, a copy of {parent} up to turn {turn}", "yellow")

    async def _begin(self) -> None:
        known = self._found
        self._view.tell(f"session {self._id}. Type /help for the keys and commands.")
        if not known.seq:
            return
        if earlier := max(0, known.seq - RECAP):
            self._view.tell(f"for what came before: harness show {self._id}")
        async with aclosing(logs.read_events(self._options["store"], self._id, after=earlier)) as past:
            async for event in past:
                if (event.seq or 0) <= known.seq:
                    self._view.show(event)
        if known.closed in (None, "detached") or known.calls:
            await self._open()

    async def _open(self) -> Session:
        async with self._opening:
            if self._session is None or self._closed.is_set():
                await self._holders.start(self._hold)
        assert self._session
        return self._session

    async def _hold(self, task_status: trio.TaskStatus[None]) -> None:
        closed = trio.Event()
        try:
            async with launch(self._id, self._options, create=True, resume=False) as session:
                self._session, self._closed = session, closed
                task_status.started()
                models = ModelRegistry(session.runtime.config.resolve_model, session.runtime.config.settings)
                with ungrouped():
                    async with trio.open_nursery() as watchers:
                        watchers.start_soon(watch_output, session, self._view.outputs)
                        async for event in session.events(session.runtime.found_seq):
                            self._view.show(event)
                            if event.type == "model_response":
                                await models.describe(name := session.runtime.state.model)
                                self._window = models.window(name)
                            if event.record:
                                await self._approve_allowed(session)
                        watchers.cancel_scope.cancel()
        except HarnessError as error:
            if self._closed is not closed:
                raise
            if not isinstance(error, ModelError):  # The halt record already gave the cause.
                self._view.tell(str(error), "red")
        finally:
            closed.set()

    async def _leave(self) -> None:
        self._end_commands()
        if self._session:
            with suppress(HarnessError):  # The task that holds the session reports the error.
                await self._session.detach(DETACH_TIMEOUT)
        await self._closed.wait()

    def _farewell(self) -> None:
        if (now := self._snapshot()).seq:
            lines = [f"{now.status}: {describe_spend(now.usage, now.cost)}"]
            lines.append(f"go on with: harness chat --session {now.session_id}")
            lines += server_lines(now)
            if now.running:
                lines.append(f"end the calls that still run with: harness stop {now.session_id}")
            self._view.tell("\n".join(lines))

    def _fullness(self) -> str:
        """The screen's thread calls this."""
        session, window = self._session, self._window
        return f"context {session.runtime.state.context.tokens / window:.0%}, " if session and window else ""

    def _snapshot(self) -> Result:
        """The screen's thread calls this too."""
        return session.snapshot if (session := self._session) else self._before


def _last_result(session_id: str, state: State) -> Result:
    return result_of(session_id, state, state.closed or "done")


async def _last_turn(store: Store, session_id: str) -> int:
    """A fork's own count starts anew, and `logs.fork` counts from the log's start."""
    transcript = Transcript(session_id)
    async with aclosing(store.read(session_id)) as commits:
        async for commit in commits:
            transcript.add(commit)
    return max((turn.number or 1 for turn in transcript.turns), default=1)


def _chosen(verb: str, calls: tuple[PendingCall | PendingWait, ...], rest: str) -> tuple[list[str], str]:
    """Split `rest` into the calls that it names and the reason that follows."""
    ids = [call.id for call in calls]
    if not ids:
        raise InputError(f"there is no call to {verb}")
    named = re.match(r"(c[0-9]+(?:\.c[0-9]+)*|all)(\s+|$)", rest, re.I)
    name, reason = (named[1].lower(), rest[named.end() :]) if named else ("", rest)
    if not (name == "all" or name in ids or (not name and len(ids) == 1)) or (
        reason and verb in ("approve", "always")
    ):
        raise InputError(f"/{verb} takes one of {', '.join(ids)}, or all")
    return [name] if name in ids else ids, reason
