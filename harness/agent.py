"""An agent: a model, instructions and tools, from which sessions are opened."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeAlias

from attrs import evolve

from harness.actors.inbox import SeenIds
from harness.core.fold import apply_commit
from harness.core.policies import GraceWindow, WholeContext
from harness.core.results import Result
from harness.core.state import State
from harness.errors import ConfigError, InputError
from harness.llm import catalogue
from harness.operations.local import LocalOperations
from harness.output import Output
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
from harness.records.settings import Settings
from harness.session import Content, Session, check_input_id, check_model, message_parts
from harness.stores import open_store
from harness.tools.function import tool
from harness.tools.simple import NeedsApproval
from harness.tools.subagent import Subagent
from harness.util.checks import check_part
from harness.util.loops import require_trio, run_blocking
from harness.util.sources import SystemSources
from harness.wiring import Parts, check_tools, open_session

ToolSource: TypeAlias = Tool | Callable[..., Any] | Connectable[Sequence[Tool]]
StoreSource: TypeAlias = Store | Connectable[Store] | str | os.PathLike[str] | None


class Agent:
    """It holds no session's state, so one agent serves any number of sessions at once.

    `async with agent:` keeps up what they share: database pools, MCP servers and worker links.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        instructions: str = "",
        tools: Iterable[ToolSource] = (),
        output: object = None,
        workspace: str | os.PathLike[str] = ".",
        env: Mapping[str, str] | None = None,
        store: StoreSource = None,
        settings: Settings | None = None,
        operations: OperationManager | Connectable[OperationManager] | None = None,
        inbox: Callable[[Iterable[str]], Inbox] | None = None,
        wake_policy: WakePolicy | None = None,
        context_builder: ContextBuilder | None = None,
        sources: Sources | None = None,
    ) -> None:
        if not isinstance(instructions, str):
            raise ConfigError(f"instructions must be text, not {type(instructions).__name__}")
        if not isinstance(settings, Settings | None):
            raise ConfigError(f"settings must be a harness.Settings, not {type(settings).__name__}")
        if inbox is not None and not callable(inbox):
            raise ConfigError(f"inbox must be a function that makes one, not a {type(inbox).__name__}")
        self._parts = Parts(
            model=_model(model),
            instructions=instructions,
            tools=_tools(tools),
            output=None if output is None else Output.of(output),
            workspace=workspace_from(workspace),
            env=_environment(env or {}),
            store=store_from(store),
            settings=settings or Settings(),
            operations=check_part("operations", operations or LocalOperations(), "open", "connect"),
            inbox=inbox or SeenIds,
            wake_policy=check_part("wake_policy", wake_policy or GraceWindow(), "wake_at"),
            context_builder=check_part("context_builder", context_builder or WholeContext(), "build"),
            sources=check_part("sources", sources or SystemSources(), "new_id"),
        )
        self._held: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        require_trio()
        if self._held:
            raise ConfigError("this agent is already entered: one `async with agent` serves all its sessions")
        async with AsyncExitStack() as stack:
            self._parts.shared = await self._parts.connect(stack)
            self._held = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        held, self._held, self._parts.shared = self._held, None, None
        return await held.__aexit__(kind, error, traceback) if held else None

    def open(
        self, session: str | None = None, *, deps: object = None, create: bool = True
    ) -> AbstractAsyncContextManager[Session]:
        """Create a session, or resume it.

        Leaving the block waits for rest. An exception or a cancellation stops the session hard.
        """
        return open_session(self._parts, session, deps=deps, create=create)

    async def run(
        self,
        prompt: Content | None = None,
        *,
        session: str | None = None,
        input_id: str | None = None,
        deps: object = None,
    ) -> Result:
        """Send `prompt` and wait for rest. Without one, or with a known `input_id`, finish what is left."""
        if prompt is not None:
            message_parts(prompt)
        elif session is None:
            raise ConfigError("run needs a prompt, or a session to resume")
        if input_id is not None:
            check_input_id(input_id)
        async with self.open(session, deps=deps, create=prompt is not None) as opened:
            async with harmless_refusal(opened):
                new = prompt is None or await opened.send(prompt, input_id=input_id)
            result = await opened.wait()
            return result if new or input_id is None else await answer_to(opened, input_id, result)

    def run_sync(
        self,
        prompt: Content | None = None,
        *,
        session: str | None = None,
        input_id: str | None = None,
        deps: object = None,
    ) -> Result:
        """`run`, for a script or a notebook. Ctrl-C stops the session hard."""
        return run_blocking(partial(self.run, prompt, session=session, input_id=input_id, deps=deps))

    def as_tool(
        self,
        name: str,
        description: str,
        *,
        needs_approval: NeedsApproval = False,
        background: bool = False,
        timeout: float | None = None,
    ) -> Tool:
        """This agent as another's tool. Each call is a session of its own, in the caller's store."""
        return Subagent(self._parts, name, description, needs_approval, background, timeout)


@asynccontextmanager
async def harmless_refusal(session: Session) -> AsyncIterator[None]:
    """An input that is refused must not cost the session its running commands and pending approvals."""
    try:
        yield
    except (InputError, ConfigError):
        await session.detach()
        raise


async def answer_to(session: Session, input_id: str, latest: Result) -> Result:
    if session._post.state.last_message == input_id:
        return latest
    earlier = await earlier_answer(session._post.store, input_id, latest)
    return session._answered(earlier) if earlier else latest


async def earlier_answer(store: Store, input_id: str, latest: Result) -> Result | None:
    """Later messages may have been answered since: this one's answer stood at the first rest after it."""
    state = State()
    async with aclosing(store.read(latest.session_id)) as commits:
        async for commit in commits:
            apply_commit(state, commit)
            if input_id in state.input_ids and not (state.turn or state.news or state.calls):
                return evolve(latest, status="done", text=state.text, reason="", approvals=(), running=())
    return None


def store_from(store: StoreSource) -> Store | Connectable[Store]:
    if isinstance(store, str | os.PathLike):
        return open_store(os.fspath(store))
    return open_store(None) if store is None else check_part("store", store, "acquire", "connect")


def _model(model: str | Model | None) -> Model:
    if model is None:
        model = os.environ.get("HARNESS_MODEL") or catalogue.default_model()
    return catalogue.model(model) if isinstance(model, str) else check_model(model)


def _tools(given: Iterable[ToolSource]) -> list[Tool | Connectable[Sequence[Tool]]]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError(f"tools must be a list, not {given!r:.80}")
    tools: list[Tool | Connectable[Sequence[Tool]]] = []
    for each in given:
        if isinstance(each, Tool | Connectable):
            tools.append(each)
        elif isinstance(each, Agent):
            raise ConfigError("an agent becomes a tool through agent.as_tool(name, description)")
        elif not callable(each):
            raise ConfigError(f"{each!r:.80} is neither a tool nor a function")
        elif str(getattr(each, "__module__", "")).startswith("harness.tools"):
            raise ConfigError(f"harness.tools.{each.__name__} makes a tool: call it")
        else:
            tools.append(tool(each))
    check_tools([each for each in tools if isinstance(each, Tool)])
    return tools


def workspace_from(workspace: str | os.PathLike[str]) -> Path:
    if not isinstance(workspace, str | os.PathLike):
        raise ConfigError(f"workspace must be a path, not {workspace!r:.80}")
    try:
        path = os.path.abspath(os.path.expanduser(workspace))
    except FileNotFoundError:
        raise ConfigError("the current folder has been deleted, so it cannot be the workspace") from None
    if not os.path.isdir(path):
        raise ConfigError(f"the workspace {path} is not a folder")
    return Path(path)


def _environment(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise ConfigError(f"env must map names to text, and is a {type(env).__name__}")
    for name, value in env.items():
        if (
            not (isinstance(name, str) and isinstance(value, str) and name)
            or "=" in name
            or "\0" in name + value
        ):
            raise ConfigError(f"env must map names to text without NUL, and {name!r:.80} does not")
    return dict(env)
