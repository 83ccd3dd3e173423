"""An agent: a model, instructions and tools, from which sessions are opened."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from types import TracebackType
from typing import Any, Generic, Self, TypeAlias, TypedDict, Unpack, overload

from attrs import evolve
from typing_extensions import TypeForm

from harness.actors.runtime import OpenOptions
from harness.config import AgentConfig, Instructions
from harness.core.policies import GraceWindow, WholeContext
from harness.core.results import Out, Result
from harness.errors import ConfigError
from harness.history import History, check_history
from harness.hooks import AfterCall, BeforeCall, Hooks, ValidateAnswer
from harness.logs.locking import lock_log
from harness.logs.queries import read_messages
from harness.methods import Content, check_input_id, message_parts
from harness.operations.local import LocalOperations
from harness.output import Output
from harness.parts import (
    ToolSource,
    environment_from,
    fallbacks_from,
    model_from,
    resolve_model,
    tools_from,
)
from harness.protocols import (
    Connectable,
    ContextBuilder,
    Inbox,
    Model,
    OperationManager,
    Sources,
    Store,
    Tool,
    WakePolicy,
)
from harness.records.log import check_session_id
from harness.records.messages import ChatMessage
from harness.records.metadata import Metadata, check_metadata
from harness.records.sandbox import Sandbox
from harness.records.settings import Settings
from harness.session import Session, open_session, send_or_resume
from harness.stores import open_store
from harness.tools.simple import NeedsApproval
from harness.tools.subagent import Subagent
from harness.util.checks import check_part
from harness.util.connections import Shared
from harness.util.loops import require_trio, run_blocking
from harness.util.programs import calling_program
from harness.util.sources import SystemSources
from harness.util.workspace import workspace_from

StoreSource: TypeAlias = Store | Connectable[Store] | str | os.PathLike[str] | None


class _Options(TypedDict, total=False):
    """The keyword arguments that both overloads of `Agent` take."""

    instructions: Instructions
    tools: Iterable[ToolSource]
    before_call: BeforeCall | None
    after_call: AfterCall | None
    validate_answer: ValidateAnswer | None
    workspace: str | os.PathLike[str]
    env: Mapping[str, str] | None
    sandbox: Sandbox | bool
    store: StoreSource
    settings: Settings | None
    operations: OperationManager | Connectable[OperationManager] | None
    inbox: Callable[[Iterable[str]], Inbox] | None
    wake_policy: WakePolicy | None
    context_builder: ContextBuilder | None
    fallbacks: Sequence[str | Model]
    name: str
    sources: Sources | None


class Agent(Generic[Out]):
    """A model, instructions and tools, from which sessions are opened.

    An agent holds no session's state, so one agent can serve any number of sessions at once, in any number
    of Trio runs. `async with agent:` keeps the connections that they share open: database pools, MCP servers
    and worker links. Without it, each session makes its own.

    Args:
        model: "provider/name", the result of `harness.model`, or any `Model`. By default `$HARNESS_MODEL`,
            or else a model of the first provider whose key is set.
        fallbacks: Models that take over, in order, from one that is unavailable or refuses.
        name: The agent's name in OpenTelemetry spans. By default a subagent has its tool's name.
        instructions: The system prompt, or a function, sync or async, from the deps to it. A function is
            called each time a session opens. With tools, a short preamble goes before the prompt.
        tools: Functions, tools, and sources of tools such as MCP servers.
        output: A type or a JSON Schema that the final answer must fit.
        before_call: A function, sync or async, of a `CallInfo` and the deps. It runs before each call and its
            approval. It may return other arguments, or raise `ToolError` to refuse the call.
        after_call: A function, sync or async, of a `CallInfo`, a `CallOutput` and the deps. It may return
            other text, which replaces the output before that is logged or shown.
        validate_answer: A function, sync or async, of the answer (parsed, with `output`) and the deps. It may
            raise `AnswerRejected` to send the answer back.
        workspace: The directory that commands run in, and that relative paths start at.
        env: Environment variables for commands, besides `PATH`, `HOME`, `LANG` and `TMPDIR`.
        sandbox: `True` or a `Sandbox` confines the writes of commands and file tools, in subagents and on a
            worker too. Where no sandbox works, each command needs approval.
        store: A store, a directory or a PostgreSQL URL. By default `sessions` in `$HARNESS_HOME`.
        settings: Budgets, timeouts and other settings.
        operations: Decides where operations run, such as a `Worker`. By default, on this machine.
        inbox: A function from the input ids already logged to an `Inbox`, which may refuse inputs.
        wake_policy: Decides when the model hears of results.
        context_builder: Decides which items a request holds.
        sources: The clock, ids and randomness. Replace it to make runs deterministic.

    Raises:
        ConfigError: An argument is invalid, or the model's key is missing.
    """

    # In one signature, mypy would read `output=A | B` as a value and not as a type.
    @overload
    def __init__(
        self,
        model: str | Model | None = None,
        *,
        output: Mapping[str, Any] | None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self, model: str | Model | None = None, *, output: TypeForm[Out], **options: Unpack[_Options]
    ) -> None: ...
    def __init__(
        self,
        model: str | Model | None = None,
        *,
        fallbacks: Sequence[str | Model] = (),
        name: str = "",
        instructions: Instructions = "",
        tools: Iterable[ToolSource] = (),
        output: object = None,
        before_call: BeforeCall | None = None,
        after_call: AfterCall | None = None,
        validate_answer: ValidateAnswer | None = None,
        workspace: str | os.PathLike[str] = ".",
        env: Mapping[str, str] | None = None,
        sandbox: Sandbox | bool = False,
        store: StoreSource = None,
        settings: Settings | None = None,
        operations: OperationManager | Connectable[OperationManager] | None = None,
        inbox: Callable[[Iterable[str]], Inbox] | None = None,
        wake_policy: WakePolicy | None = None,
        context_builder: ContextBuilder | None = None,
        sources: Sources | None = None,
    ) -> None:
        if not (isinstance(instructions, str) or callable(instructions)):
            raise ConfigError(f"instructions must be text or a function, not {type(instructions).__name__}")
        if not isinstance(settings, Settings | None):
            raise ConfigError(f"settings must be a harness.Settings, not {type(settings).__name__}")
        if inbox is not None and not callable(inbox):
            raise ConfigError(f"inbox must be a function that makes one, not a {type(inbox).__name__}")
        if not isinstance(name, str):
            raise ConfigError(f"name must be text, not {type(name).__name__}")
        if not isinstance(sandbox, Sandbox | bool):
            raise ConfigError(f"sandbox must be True, False or a harness.Sandbox, not {sandbox!r:.80}")
        chosen = model_from(model)
        others = fallbacks_from(chosen, fallbacks)
        self.config = AgentConfig(
            model=chosen.name,
            resolve_model=partial(resolve_model, [chosen, *others]),
            fallbacks=tuple(each.name for each in others),
            name=name,
            instructions=instructions,
            tools=tools_from(tools),
            output=None if output is None else Output.of(output),
            hooks=Hooks.of(before_call, after_call, validate_answer),
            workspace=workspace_from(workspace),
            env=environment_from(env or {}),
            sandbox=Sandbox() if sandbox is True else sandbox or None,
            runs_here=isinstance(operations, LocalOperations | None),
            store=Shared(store_from(store)),
            settings=settings or Settings(),
            operations=Shared(check_part("operations", operations or LocalOperations(), "open", "connect")),
            inbox=inbox,
            wake_policy=check_part("wake_policy", wake_policy or GraceWindow(), "wake_at"),
            context_builder=check_part("context_builder", context_builder or WholeContext(), "build"),
            sources=check_part("sources", sources or SystemSources(), "new_id"),
            program=calling_program(),
        )
        self._held: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        require_trio()
        if self._held:
            raise ConfigError("this agent is already entered: one `async with agent` serves all its sessions")
        async with AsyncExitStack() as stack:
            await self.config.connect_tools(stack, hold=True)
            await self.config.store.hold(stack)
            await self.config.operations.hold(stack)
            self._held = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        held, self._held = self._held, None
        return await held.__aexit__(kind, error, traceback) if held else None

    @asynccontextmanager
    async def open(
        self,
        session: str | None = None,
        *,
        deps: object = None,
        create: bool = True,
        resume: bool = True,
        metadata: Metadata | None = None,
    ) -> AsyncIterator[Session[Out]]:
        """Open a session for an `async with` block.

        Leaving the block waits until the session rests, and closes it. A cancellation, or an exception of
        your own, stops it hard: the request and every call are cancelled. A `HarnessError` detaches it
        instead, so that a refused input costs no running work. Each leaves the session resumable.

        Args:
            session: The session's id. By default a new, random one.
            deps: Any object, for tools to read as `ToolContext.deps`. It is never logged.
            create: Create the session if it does not exist.
            resume: Continue a session that was stopped, has failed or has reached a limit. If false, a
                new or resting session is left as it is until it accepts an input.
            metadata: Names and values, such as the user, to create the session with. A session that exists
                must have them already, or `InputError` is raised.

        Raises:
            SessionBusy: Another owner has the session open.
            SessionNotFound: There is no such session, and `create` is false.
            ModelError: On leaving, if the model failed and `Session.wait` has not raised that.
            StorageError: The store failed.
        """
        options = OpenOptions(deps=deps, resume=resume, metadata=check_metadata(metadata))
        async with self._open(session, options, create=create) as opened:
            yield opened

    @asynccontextmanager
    async def _open(
        self, session: str | None, options: OpenOptions, *, create: bool
    ) -> AsyncIterator[Session[Out]]:
        require_trio()
        config = self.config
        session_id = config.sources.new_id() if session is None else check_session_id(session)
        async with AsyncExitStack() as stack:
            store = await config.store.enter(stack)
            async with (
                lock_log(store, session_id, create=create) as log,
                open_session(config, log, options) as opened,
            ):
                yield opened

    async def run(
        self,
        prompt: Content | None = None,
        *,
        session: str | None = None,
        input_id: str | None = None,
        deps: object = None,
        history: History | None = None,
        metadata: Metadata | None = None,
    ) -> Result[Out]:
        """Send a message, wait until the session rests, and close it.

        Cancelling this call stops the session hard, and leaves it resumable.

        Args:
            prompt: Text, an image, or a list of those. Without it, finish the work that `session` has left.
            session: The id of the session to create or continue. By default a new, random one.
            input_id: Makes the call safe to repeat. If the session has this id already, nothing is sent:
                any work that is left on that message is finished, and the result is that message's.
            deps: Any object, for tools to read as `ToolContext.deps`. It is never logged.
            history: The conversation before `prompt`, to start a new session from. See `Session.send`.
            metadata: Names and values, such as the user, to create the session with. A session that exists
                must have them already, or `InputError` is raised.

        Raises:
            InputError: The message is blank or does not fit the model's window. Nothing was logged.
            ModelError: The model failed before it answered.
            SessionBusy: Another owner has the session open.
            SessionNotFound: There is no prompt, and no such session.
            StorageError: The store failed.
        """
        if prompt is not None:
            message_parts(prompt)
        elif session is None:
            raise ConfigError("run needs a prompt, or a session to resume")
        elif history is not None:
            raise ConfigError("a history needs a prompt: give the last user message as that")
        check_input_id(input_id)
        history = check_history(history)
        options = OpenOptions(
            deps=deps,
            resume=prompt is None,
            single_message=session is None,
            metadata=check_metadata(metadata),
        )
        async with self._open(session, options, create=prompt is not None) as opened:
            if prompt is not None:
                await send_or_resume(opened, prompt, input_id, history)
            result = await opened.wait(input_id=None if prompt is None else input_id)
        return evolve(result, servers=opened.snapshot.servers)  # Closing may have ended them.

    def run_sync(
        self,
        prompt: Content | None = None,
        *,
        session: str | None = None,
        input_id: str | None = None,
        deps: object = None,
        history: History | None = None,
        metadata: Metadata | None = None,
    ) -> Result[Out]:
        """`run`, for a script or a notebook. It blocks, and Ctrl-C stops the session hard."""
        return run_blocking(
            partial(
                self.run,
                prompt,
                session=session,
                input_id=input_id,
                deps=deps,
                history=history,
                metadata=metadata,
            )
        )

    async def messages(self, session: str) -> list[ChatMessage]:
        """Read a session's whole conversation from the store, without opening the session.

        Raises:
            SessionNotFound: There is no such session.
        """
        require_trio()
        async with AsyncExitStack() as stack:
            return await read_messages(await self.config.store.enter(stack), check_session_id(session))

    def as_tool(
        self,
        name: str,
        description: str,
        *,
        needs_approval: NeedsApproval = False,
        background: bool = False,
        timeout: float | None = None,
    ) -> Tool:
        """Make this agent a tool of another. Each call is a session of its own, in the caller's store.

        Args:
            name: The tool's name. It takes one argument, `task`, and returns this agent's answer.
            description: Tells the calling model what the tool is for.
            needs_approval: Whether a call waits for approval, or a function of its arguments that says so.
            background: Tell the calling model at once that the call runs, so that it can carry on.
            timeout: Seconds until a call is cancelled. By default `Settings.operation_timeout`.
        """
        return Subagent(
            evolve(self.config, name=self.config.name or name),
            name,
            description,
            needs_approval,
            background,
            timeout,
        )


def store_from(store: StoreSource) -> Store | Connectable[Store]:
    if isinstance(store, str | os.PathLike):
        return open_store(os.fspath(store))
    return open_store(None) if store is None else check_part("store", store, "acquire", "connect")
