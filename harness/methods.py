"""The methods that send an input, defined once for `Session`, `Host`, `harness.aio` and Temporal's client."""

import hashlib
import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from attrs import field

from harness.core.arguments import parse_arguments
from harness.core.items import is_blank
from harness.errors import ConfigError, InputError, ToolError
from harness.history import History, check_history
from harness.protocols import Model, Part, Text
from harness.records.classes import frozen
from harness.records.content import MAX_ATTACHED_BYTES, Attachment, Document
from harness.records.inputs import (
    Approval,
    Cancel,
    Compact,
    Completion,
    Configure,
    HardStop,
    Message,
    Payload,
    Resume,
)
from harness.records.log import check_session_id
from harness.records.metadata import Metadata, check_metadata
from harness.records.settings import Settings
from harness.records.text import clip, dumps, well_formed
from harness.util.tracing import Trace, current_trace

T = TypeVar("T")
P = ParamSpec("P")
Content: TypeAlias = str | Attachment | Sequence[str | Attachment]

MAX_INPUT_ID = MAX_NAME = 256
REASON_TOKENS = 500
MAX_RESULT = 1_000_000
DETACH_TIMEOUT = 30


def check_input_id(input_id: str | None) -> str | None:
    if input_id is None:
        return None
    if not (isinstance(input_id, str) and 0 < len(input_id) <= MAX_INPUT_ID):
        raise InputError(f"an input id is text of 1 to {MAX_INPUT_ID} characters, not {input_id!r:.80}")
    if well_formed(input_id) != input_id:
        raise InputError(f"the input id {input_id!r:.80} is not valid Unicode")
    return input_id


@frozen
class Submission:
    """An input on its way to a session. The session makes up an id for one that has none."""

    payload: Payload
    input_id: str | None = field(default=None, converter=check_input_id)
    model: Model | None = None
    """The object behind the name in a `Configure`."""
    trace: Trace = field(factory=current_trace, kw_only=True, eq=False)
    """The sender's trace, which the work on this input joins."""


class SessionMethods(ABC):
    @abstractmethod
    async def submit(self, submission: Submission) -> bool:
        """Deliver an input. The other methods call this; programs have no need to."""

    async def send(
        self,
        content: Content,
        *,
        input_id: str | None = None,
        interrupt: bool = False,
        history: History | None = None,
        metadata: Metadata | None = None,
    ) -> bool:
        """Send a message, and return once it is durable.

        A cancelled call may or may not have logged the message. Repeat it with the same `input_id`.

        Args:
            content: Text, a `harness.image`, a `harness.document`, or a list of those.
            input_id: Makes the call safe to repeat: an id that the session has logged changes nothing.
            interrupt: Drop a reply that is in progress, instead of waiting for it.
            history: The conversation so far, to start a new session from: `ChatMessage`s, or dicts in
                OpenAI's formats. Nothing in it runs. Giving the same history again changes nothing.
            metadata: Names and values, such as the user, for a host to create the session with. A session
                that exists, or is open, must have them already.

        Returns:
            Whether the input was new.

        Raises:
            InputError: The message is blank or does not fit the model's window, or the history is malformed
                or comes too late, or the session has other metadata. Nothing was logged.
            SessionClosed: The session has closed, or its host has left. Nothing was logged.
            StorageError: The store failed. Repeat the call with the same `input_id`.
        """
        message = Message(
            message_parts(content), bool(interrupt), check_history(history), check_metadata(metadata)
        )
        return await self.submit(Submission(message, input_id))

    async def approve(
        self,
        call: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str = "",
        input_id: str | None = None,
    ) -> bool:
        """Let a call that waits for approval run. Returns, raises and is cancelled as `send` is.

        Args:
            call: The call's id, from `Result.approvals`.
            arguments: JSON values that replace all of the call's arguments. The model is told of them.
            by: Who approved. It is logged, and the model never sees it.
            input_id: As for `send`.

        Raises:
            InputError: No such call waits for approval, or its tool does not take `arguments`. In that case
                the call still waits.
        """
        return await self.submit(Submission(decision(call, True, "", arguments, by), input_id))

    async def deny(self, call: str, reason: str = "", *, by: str = "", input_id: str | None = None) -> bool:
        """Refuse a call that waits for approval. Returns, raises and is cancelled as `send` is.

        Args:
            call: The call's id, from `Result.approvals`.
            reason: The model reads this.
            by: Who denied. It is logged, and the model never sees it.
            input_id: As for `send`.

        Raises:
            InputError: No such call waits for approval.
        """
        return await self.submit(Submission(decision(call, False, reason, None, by), input_id))

    async def cancel(self, call: str, reason: str = "", *, input_id: str | None = None) -> bool:
        """Cancel one call, and let the others run on. Returns once the cancel is logged, as `send` does.

        Args:
            call: The call's id, from `Result.running`, `Result.approvals` or `Result.waiting`.
            reason: The model reads this.
            input_id: As for `send`.

        Raises:
            InputError: There is no such unfinished call.
        """
        return await self.submit(Submission(Cancel(_check_call(call), check_reason(reason)), input_id))

    async def complete(self, key: str, result: object, *, failed: bool = False) -> bool:
        """Give a waiting call its result, and return once that is durable.

        A cancelled call may or may not have logged the result. It is always safe to repeat.

        Args:
            key: The call's `ToolContext.key`, which `Result.waiting` also shows.
            result: Text, or any value that a tool could return as JSON, of up to a million characters.
            failed: The call has failed, and `result` says why.

        Returns:
            Whether the result was new. The same result again changes nothing.

        Raises:
            InputError: The call has another result, was canceled, has passed its deadline, or does not exist.
        """
        return await self.submit(completion(key, result, failed))

    async def configure(
        self, *, model: str | Model | None = None, effort: str | None = None, input_id: str | None = None
    ) -> bool:
        """Change the model or its effort from the next turn on. Returns and is cancelled as `send` is.

        Args:
            model: A name or, for a `Session`, a model object. An object serves until the session closes, and
                is never looked up by name: the next opening goes back to the agent's model.
            effort: The reasoning effort, such as "low" or "high".
            input_id: As for `send`.

        Raises:
            ConfigError: The model is unknown, or has no prices while `max_cost` is set. Nothing changes.
        """
        given = None if model is None or isinstance(model, str) else check_model(model)
        name = model if model is None or isinstance(model, str) else model.name
        return await self.submit(Submission(Configure(name, Settings(effort=effort).effort), input_id, given))

    async def compact(self, *, input_id: str | None = None) -> bool:
        """Ask for a summary of the older context. Returns once the request is logged, as `send` does."""
        return await self.submit(Submission(Compact(), input_id))

    async def resume(self, *, input_id: str | None = None) -> bool:
        """Continue after a stop, a failure or a limit. Returns once that is logged, as `send` does."""
        return await self.submit(Submission(Resume(), input_id))


@frozen
class _Addressed(SessionMethods):
    _host: "HostMethods"
    _session_id: str

    async def submit(self, submission: Submission) -> bool:
        if submission.model:
            raise ConfigError("a host closes idle sessions, so it cannot keep a model object: give its name")
        return await self._host.submit(self._session_id, submission)


def _by_id(
    method: Callable[Concatenate[SessionMethods, P], Awaitable[T]],
) -> Callable[Concatenate[Any, str, P], Coroutine[Any, Any, T]]:
    """Turn a session's method into a host's, which takes the session's id first."""

    @wraps(method)
    async def addressed(self: "HostMethods", session_id: str, *args: P.args, **kwargs: P.kwargs) -> T:
        return await method(_Addressed(self, session_id), *args, **kwargs)

    signature = inspect.signature(method)
    first, *others = signature.parameters.values()
    parameters = [first, first.replace(name="session_id", annotation=str), *others]
    addressed.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return cast("Callable[Concatenate[Any, str, P], Coroutine[Any, Any, T]]", addressed)


class HostMethods(ABC):
    @abstractmethod
    async def submit(self, session_id: str, submission: Submission) -> bool:
        """Deliver an input. The other methods call this; programs have no need to."""

    send = _by_id(SessionMethods.send)
    approve = _by_id(SessionMethods.approve)
    deny = _by_id(SessionMethods.deny)
    cancel = _by_id(SessionMethods.cancel)
    configure = _by_id(SessionMethods.configure)
    compact = _by_id(SessionMethods.compact)
    resume = _by_id(SessionMethods.resume)

    async def complete(self, key: str, result: object, *, failed: bool = False) -> bool:
        """As `Session.complete`. The key names the session, and `SessionNotFound` says that it is gone."""
        return await self.submit(session_of(key), completion(key, result, failed))

    async def stop(self, session_id: str, reason: str = "") -> None:
        """Cancel the request and every call, and return once the session has closed.

        The session stays stopped until a new message or `resume`. Cancelling this call does not undo it.

        Args:
            session_id: The session's id.
            reason: The model reads this in the result of each call that is cancelled.

        Raises:
            SessionNotFound: There is no such session.
        """
        await self.submit(session_id, Submission(HardStop(check_reason(reason))))


def message_parts(content: Content) -> tuple[Part, ...]:
    given: Sequence[Any] = content if isinstance(content, list | tuple) else [content]
    if wrong := [each for each in given if not isinstance(each, str | Attachment)]:
        raise InputError(f"a message is made of text, images and documents, not {type(wrong[0]).__name__}")
    parts = (Text(each) if isinstance(each, str) else each for each in given)
    if not (kept := tuple(part for part in parts if not is_blank(part))):
        raise InputError("the message is blank")
    if any(isinstance(part, Attachment) and part.data is None for part in kept):
        raise InputError(
            "a file must hold its bytes: make it with harness.image(...) or harness.document(...)"
        )
    size = sum(part.size for part in kept if isinstance(part, Attachment))
    if size > MAX_ATTACHED_BYTES and any(isinstance(part, Document) for part in kept):
        raise InputError(f"the message's files have {size:,} bytes, and the limit is {MAX_ATTACHED_BYTES:,}")
    return kept


def check_model(model: Model) -> Model:
    if not (hasattr(model, "respond") and isinstance(getattr(model, "name", None), str)):
        raise ConfigError(f"a model is provider/name, or has a name and respond(); not {model!r:.80}")
    return model


def check_reason(reason: str) -> str:
    if not isinstance(reason, str):
        raise InputError(f"a reason must be text, not {type(reason).__name__}")
    return clip(well_formed(reason), REASON_TOKENS)


def decision(
    call: str, approved: bool, reason: str, arguments: Mapping[str, Any] | None, by: str
) -> Approval:
    if not (isinstance(by, str) and len(by) <= MAX_NAME):
        raise InputError(f"by is a name of up to {MAX_NAME} characters, not {by!r:.80}")
    if not isinstance(arguments, Mapping | None):
        raise InputError(f"arguments must be a dict, not {type(arguments).__name__}")
    try:
        edit = None if arguments is None else parse_arguments(json.dumps(dict(arguments)))
    except (TypeError, ValueError, RecursionError, ToolError) as error:
        raise InputError(f"arguments must be JSON values: {error}") from None
    return Approval(_check_call(call), approved, check_reason(reason), edit, well_formed(by))


def session_of(key: str) -> str:
    """The session that a call's key names."""
    if isinstance(key, str) and (found := re.fullmatch(r"([^/]+)/[!-.0-~]{1,256}/c[0-9]{1,20}", key)):
        with suppress(ConfigError):
            return check_session_id(found[1])
    raise InputError(f"{key!r:.200} is not a call's key, which has the form SESSION/NONCE/CALL")


def completion(key: str, result: object, failed: bool) -> Submission:
    """The input's id comes from its content, so the log recognises a repeat and nothing else as one."""
    from harness.schema import as_json

    session_of(key)
    if isinstance(result, Attachment):
        raise InputError("a result from outside is text or JSON: send an image or a document as a message")
    try:
        text = well_formed(result) if isinstance(result, str) else dumps(as_json(result)).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the result is neither text nor JSON: {error}") from None
    if len(text) > MAX_RESULT:
        raise InputError(f"the result has {len(text):,} characters, and the limit is {MAX_RESULT:,}")
    digest = hashlib.sha256(dumps([key, bool(failed), text])).hexdigest()[:32]
    return Submission(Completion(key, text, bool(failed)), f"completion-{digest}")


def _check_call(call: str) -> str:
    if not isinstance(call, str):
        raise InputError(f"a call is named by its id, not by {call!r:.80}")
    return call
