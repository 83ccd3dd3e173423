"""The same agents, sessions and host, for asyncio programs.

They run on Trio in one background thread. Async tools, instructions, `agent_for` and `deps_for` run on the
caller's loop.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial, wraps
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from harness import host, logs, session
from harness.agent import Agent, StoreSource
from harness.aio.bridge import Stream, call, entered
from harness.core.results import Out, Result
from harness.history import History
from harness.host.host import MAX_OPEN, AgentFor, DepsFor
from harness.logs import streaming
from harness.methods import DETACH_TIMEOUT, Content, HostMethods, SessionMethods
from harness.protocols import Store
from harness.records.events import Event
from harness.records.messages import ChatMessage
from harness.records.metadata import Metadata

__all__ = ["Host", "Session", "TextStream", "call", "connect", "messages", "open", "read_events", "run"]

aio = sys.modules[__name__]
"""For the table of lazy names, through which `harness.aio` works after a bare `import harness`."""

T = TypeVar("T")
P = ParamSpec("P")


def _method(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def bridged(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await call(method, self._inner, *args, **kwargs)

    return bridged


class TextStream(Stream[str], Generic[Out]):
    """`harness.TextStream`, for asyncio."""

    def __init__(self, inner: streaming.TextStream[Out]) -> None:
        super().__init__(lambda: inner)
        self._inner = inner

    @property
    def result(self) -> Result[Out]:
        """The message's result, once the stream has been read to its end."""
        return self._inner.result


class Session(SessionMethods, Generic[Out]):
    """`harness.Session`, for asyncio. Get one from `open`."""

    def __init__(self, inner: session.Session[Out]) -> None:
        self._inner = inner

    @property
    def id(self) -> str:
        """The session's id."""
        return self._inner.id

    @property
    def snapshot(self) -> Result[Out]:
        """The result as it stands now, without waiting."""
        return self._inner.snapshot

    submit = _method(session.Session.submit)

    async def wait(self, *, input_id: str | None = None) -> Result[Out]:
        """`harness.Session.wait`, for asyncio."""
        return await call(self._inner.wait, input_id=input_id)

    async def stop(self, reason: str = "", *, when_idle: bool = False) -> Result[Out]:
        """`harness.Session.stop`, for asyncio."""
        return await call(self._inner.stop, reason, when_idle=when_idle)

    async def detach(self, timeout: float = DETACH_TIMEOUT) -> Result[Out]:
        """`harness.Session.detach`, for asyncio."""
        return await call(self._inner.detach, timeout)

    messages = _method(session.Session.messages)

    def stream(
        self, content: Content, *, input_id: str | None = None, history: History | None = None
    ) -> TextStream[Out]:
        """`harness.Session.stream`, for asyncio."""
        return TextStream(self._inner.stream(content, input_id=input_id, history=history))

    def events(self, after: int = 0) -> Stream[Event]:
        """`harness.Session.events`, for asyncio."""
        return Stream(partial(self._inner.events, after))


class Host(HostMethods, Generic[Out]):
    """`harness.Host`, for asyncio. It takes the same arguments."""

    def __init__(
        self,
        store: StoreSource,
        agent_for: AgentFor[Out],
        *,
        deps_for: DepsFor = lambda session_id: None,
        resume: bool = True,
        max_open: int = MAX_OPEN,
        detach_timeout: float = DETACH_TIMEOUT,
        program: str | None = None,
    ) -> None:
        self._inner = host.Host(
            store,
            agent_for,
            deps_for=deps_for,
            resume=resume,
            max_open=max_open,
            detach_timeout=detach_timeout,
            program=program,
        )

    async def __aenter__(self) -> Self:
        block = entered(self._inner)
        await block.__aenter__()
        self._block = block
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return await self._block.__aexit__(kind, error, traceback)

    submit = _method(host.Host.submit)
    detach = _method(host.Host.detach)
    messages = _method(host.Host.messages)
    metadata = _method(host.Host.metadata)
    sessions = _method(host.Host.sessions)
    delete = _method(host.Host.delete)
    delete_old = _method(host.Host.delete_old)

    async def wait(self, session_id: str, *, input_id: str | None = None) -> Result[Out]:
        """`harness.Host.wait`, for asyncio."""
        return await call(self._inner.wait, session_id, input_id=input_id)

    def stream(
        self,
        session_id: str,
        content: Content,
        *,
        input_id: str | None = None,
        history: History | None = None,
        metadata: Metadata | None = None,
    ) -> TextStream[Out]:
        """`harness.Host.stream`, for asyncio."""
        return TextStream(
            self._inner.stream(session_id, content, input_id=input_id, history=history, metadata=metadata)
        )

    def events(self, session_id: str, after: int = 0) -> Stream[Event]:
        """`harness.Host.events`, for asyncio."""
        return Stream(partial(self._inner.events, session_id, after))


async def run(
    agent: Agent[Out],
    prompt: Content | None = None,
    *,
    session: str | None = None,
    input_id: str | None = None,
    deps: object = None,
    history: History | None = None,
    metadata: Metadata | None = None,
) -> Result[Out]:
    """`Agent.run`, for asyncio. Cancelling it stops the session hard, and gives its tools 2 s to end."""
    return await call(
        agent.run, prompt, session=session, input_id=input_id, deps=deps, history=history, metadata=metadata
    )


async def messages(agent: Agent[Out], session: str) -> list[ChatMessage]:
    """`Agent.messages`, for asyncio."""
    return await call(agent.messages, session)


@asynccontextmanager
async def open(
    agent: Agent[Out],
    session: str | None = None,
    *,
    deps: object = None,
    create: bool = True,
    resume: bool = True,
    metadata: Metadata | None = None,
) -> AsyncIterator[Session[Out]]:
    """`Agent.open`, for asyncio. An exception or a cancellation in the block stops the session hard."""
    async with entered(
        agent.open(session, deps=deps, create=create, resume=resume, metadata=metadata)
    ) as inner:
        yield Session(inner)


def connect(agent: Agent[Out]) -> AbstractAsyncContextManager[Agent[Out]]:
    """`async with agent`, for asyncio: keep open the connections that the agent's sessions share."""
    return entered(agent)


def read_events(store: Store, session: str, *, after: int = 0, follow: bool = False) -> Stream[Event]:
    """`harness.read_events`, for asyncio."""
    return Stream(partial(logs.read_events, store, session, after=after, follow=follow))
