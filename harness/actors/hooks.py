"""Runs the program's hooks and validator, each in a task, so that a slow one holds up nothing else.

- No text leaves an operation except through here: secrets are masked, and then `after_call` sees it.
- A hook that raises, hangs or returns nonsense fails closed. The model learns only the exception's type,
  since its message may quote the very text that was to be hidden.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import trio
from attrs import evolve, field

from harness.actors.messages import CoordinatorMessage
from harness.config import AgentConfig
from harness.core import prompts
from harness.core.arguments import parse_arguments
from harness.core.checks import Verdict
from harness.core.state import CallState
from harness.core.step import Check, CheckAction, StartCheck
from harness.core.wait_state import check_completion
from harness.errors import AnswerRejected, ToolError
from harness.hooks import CallInfo, CallOutput
from harness.logs.events import EventBroadcaster
from harness.logs.locking import LockedLog
from harness.protocols import JsonObject, Outcome, Text
from harness.records.classes import define
from harness.records.content import text_of
from harness.records.inputs import Completion
from harness.records.text import clip
from harness.util.calling import call_function
from harness.util.containment import message_of, signal_behind
from harness.util.secrets import log_traceback, mask
from harness.util.variables import mask_outcome, mask_variables

CANCEL_TIMEOUT = 2
"""Seconds that `after_call` gets for a call that is being cancelled, since a stop waits for it."""
PROBLEM_TOKENS = 1000


@define(kw_only=True)
class HookActor:
    config: AgentConfig
    deps: object
    log: LockedLog
    coordinator: trio.MemorySendChannel[CoordinatorMessage]
    events: EventBroadcaster
    tasks: trio.Nursery
    _checks: dict[Check, trio.CancelScope] = field(factory=dict, init=False)
    _redacting: defaultdict[str, set[trio.CancelScope]] = field(factory=lambda: defaultdict(set), init=False)
    _progress: dict[str, str | None] = field(factory=dict, init=False)
    """For each call whose progress is with the hook, the report that has come since."""

    def take(self, action: CheckAction) -> None:
        check, state = action.check, self.log.state
        if isinstance(action, StartCheck):
            self._checks[check] = scope = trio.CancelScope()
            if call := state.calls.get(check.call):
                judge = partial(self._judge_call, check, self._info(call))
            else:
                judge = partial(self._judge_answer, check, state.answer.text)
            self.tasks.start_soon(self._check, check, judge, scope)
        elif check in self._checks:
            self._checks.pop(check).cancel()

    def hurry(self, call: str) -> None:
        """The call is being cancelled."""
        for scope in self._redacting.get(call, ()):
            scope.deadline = min(scope.deadline, trio.current_time() + CANCEL_TIMEOUT)

    def progress(self, call: str, text: str) -> None:
        if not self._redacts:
            self.events.tell("progress", mask_variables(text, self.config.env), call)
        elif call in self.log.state.calls:
            if call not in self._progress:
                self.tasks.start_soon(self._pass_progress, call)
            self._progress[call] = text

    async def redact_output(self, call: str, text: str) -> str:
        """The output of a running call, as others may see it."""
        text = mask_variables(text, self.config.env)
        if not (self._redacts and text):
            return text
        return (await self._redact(call, CallOutput("running", text)))[0]

    async def redact(self, call: str, outcome: Outcome) -> Outcome:
        outcome = mask_outcome(outcome, self.config.env)
        if not self._redacts:
            return outcome
        given = text_of(outcome.content)
        text, passed = await self._redact(
            call, CallOutput("running" if outcome.wait else outcome.status, given)
        )
        if passed and text == given:
            return outcome
        others = (part for part in outcome.content if passed and not isinstance(part, Text))
        return evolve(outcome, content=(Text(text), *others))

    async def redact_completion(self, completion: Completion, now: float) -> Completion:
        """The completion as it may be logged. Raises `InputError` if no call can take it."""
        call = check_completion(self.log.state, completion, now)
        given = Outcome.of("failed" if completion.failed else "completed", completion.text)
        return evolve(completion, text=text_of((await self.redact(call.id, given)).content))

    @property
    def _redacts(self) -> bool:
        """The log decides, since a process that only stops the session may lack the program's hooks."""
        return "after_call" in self.log.state.setup.hooks or bool(self.config.hooks.after)

    async def _pass_progress(self, call: str) -> None:
        while (text := self._progress[call]) is not None:
            self._progress[call] = None
            text = await self.redact_output(call, text)
            if call in self.log.state.calls:
                self.events.tell("progress", text, call)
        del self._progress[call]

    async def _redact(self, call_id: str, output: CallOutput) -> tuple[str, bool]:
        """Return the text to show, and whether the hooks let the output pass."""
        call = self.log.state.call_or_server(call_id)
        if not (call and call.operation):
            return "", False
        if not self.config.hooks.after:
            return prompts.withheld(output.status, "the process that ended it has no after_call"), False
        why = "after_call took too long"
        with trio.CancelScope() as scope:
            self._redacting[call_id].add(scope)
            if call.operation.status == "canceling":
                self.hurry(call_id)
            try:
                for hook in self.config.hooks.after:
                    if not isinstance(text := await self._call(hook, self._info(call), output), str | None):
                        raise TypeError(f"after_call must return text or None, not {type(text).__name__}")
                    output = output if text is None else evolve(output, text=text)
                return output.text, True
            except Exception as error:
                why = self._explain("after_call", error)
            finally:
                self._redacting[call_id].remove(scope)
                if not self._redacting[call_id]:
                    del self._redacting[call_id]
        return prompts.withheld(output.status, why), False

    @trio.lowlevel.enable_ki_protection
    async def _check(self, check: Check, judge: Callable[[], Any], scope: trio.CancelScope) -> None:
        with scope:
            verdict = await judge()
            if self._checks.get(check) is scope:
                del self._checks[check]
                await self.coordinator.send(verdict)

    async def _judge_call(self, check: Check, call: CallInfo) -> Verdict:
        given = current = _plain(call.arguments)
        try:
            for hook in self.config.hooks.before:
                seen = evolve(call, arguments=dict(_plain(current)))
                if not isinstance(changed := await self._call(hook, seen), Mapping | None):
                    raise TypeError(f"before_call must return arguments or None, not {changed!r:.80}")
                current = _plain(seen.arguments if changed is None else changed)
        except Exception as error:
            return Verdict(check, problem=self._explain("before_call", error))
        return Verdict(check, None if current == given else current)

    async def _judge_answer(self, check: Check, text: str) -> Verdict:
        output, validate = self.config.output, self.config.hooks.validate
        try:
            if output and (problem := output.problem(text)):  # The type has changed since the reply.
                raise AnswerRejected(problem)
            answer = output.parse(text) if output else text
            returned = await self._call(validate, answer) if validate else None
            if not (returned is None or returned is True or returned is answer):
                raise TypeError(
                    f"validate_answer returned {returned!r:.80}: it cannot change the answer, "
                    "and sends one back by raising harness.AnswerRejected"
                )
        except AnswerRejected as error:
            return Verdict(check, problem=clip(mask(message_of(error)), PROBLEM_TOKENS))
        except Exception as error:
            return Verdict(check, error=error)
        return Verdict(check)

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call `function` with the deps last, where a tool's function would run."""
        with trio.move_on_after(seconds := self.config.settings.operation_timeout):
            try:
                return await call_function(partial(function, *arguments, self.deps))
            except BaseException as error:
                await trio.lowlevel.checkpoint_if_cancelled()
                if isinstance(error, Exception) or signal_behind(error):
                    raise
                raise RuntimeError(f"it raised {type(error).__name__}") from error
        raise TimeoutError(f"it did not return within operation_timeout, {seconds:g} s")

    def _info(self, call: CallState) -> CallInfo:
        assert call.operation
        arguments = parse_arguments(call.arguments) if call.edit is None else _plain(call.edit)
        return CallInfo(call.id, call.name, dict(arguments), self.log.id, call.operation.key)

    def _explain(self, name: str, error: Exception) -> str:
        if isinstance(error, ToolError):
            return clip(mask(message_of(error)), PROBLEM_TOKENS)
        log_traceback(f"{name} raised in session {self.log.id}.", error)
        return f"{name} raised {type(error).__name__}"


def _plain(arguments: Mapping[str, Any]) -> JsonObject:
    """A copy, as the log will hold it."""
    return parse_arguments(json.dumps(dict(arguments)))
