"""Wakes a model that has slept long on running calls, less and less often while nothing changes."""

from collections.abc import Mapping

from attrs import field

from harness.core import cache, prompts
from harness.core.step import SampleOutput, StepBuilder
from harness.records.classes import define
from harness.records.inputs import Heartbeat
from harness.records.text import clip

OUTPUT_TOKENS = 200


@define
class Heartbeats:
    """The calls' output is sampled at every interval, which is free. Only a heartbeat costs a request."""

    step: StepBuilder
    sampled_at: float
    sampling: bool = False
    _shown: Mapping[str, str] = field(factory=dict)
    """The outputs that the last heartbeat held."""
    _skipped: int = 0
    _to_skip: int = 0

    def sample_when_due(self) -> None:
        step, state, interval = self.step, self.step.state, self.step.config.settings.heartbeat
        if state.news or self.sampling or not interval or not (running := step.running()):
            return
        first_start = min(state.calls[op.id].started_at for op in running)
        due = max(state.turn.quiet_since, self.sampled_at, first_start) + interval
        # A heartbeat refreshes the cache too, so it takes the place of a refresh that would just precede it.
        if (refresh := cache.refresh_at(step)) and refresh <= due <= refresh + interval / 8:
            due = refresh - 1
        if step.due(due):
            self.sampling = True
            step.do(SampleOutput(tuple(running)))

    def sampled(self, outputs: Mapping[str, str], *, may_ask: bool) -> None:
        step, state = self.step, self.step.state
        self.sampling, self.sampled_at = False, step.now
        outputs = {call: output for call, output in outputs.items() if call in state.calls}
        if not outputs or not may_ask or state.news:
            return
        if outputs == self._shown and self._skipped < self._to_skip:
            self._skipped += 1
            return
        self._to_skip = 2 * self._to_skip + 1 if outputs == self._shown else 1
        self._shown, self._skipped = outputs, 0
        each = min(OUTPUT_TOKENS, step.window // 8 // len(outputs))
        calls = (state.calls[call] for call in outputs)
        lines = [(c.id, c.name, step.now - c.started_at, clip(outputs[c.id], each)) for c in calls]
        step.log_input(Heartbeat(prompts.heartbeat(lines)))
