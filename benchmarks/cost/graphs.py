"""Task graphs: work that can overlap, and work where waking the model early only adds cost."""

import random
from collections.abc import Callable, Sequence

from harness.cost.workload import Call, Step, Workload


class _Graph:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.steps: list[Step] = []
        self._calls = 0

    def step(self, needs: Sequence[int] | None, *seconds: float) -> list[int]:
        """Add a reply whose calls take about the given times, and return the calls' numbers."""
        rng, output = self.rng, self.rng.randint(100, 300) + 40 * len(seconds)
        calls = tuple(
            Call(round(each * rng.uniform(0.8, 1.2), 3), rng.randint(100, 1500)) for each in seconds
        )
        after = tuple(needs) if needs is not None and self.steps else None
        self.steps.append(
            Step(model_s=round(4 + output / 76, 3), output_tokens=output, calls=calls, needs=after)
        )
        self._calls += len(calls)
        return list(range(self._calls - len(calls), self._calls))

    def chain(self, needs: Sequence[int], *seconds: float) -> Sequence[int]:
        for each in seconds:
            needs = self.step(needs, each)
        return needs


def _long_build(graph: _Graph) -> None:
    """A 15-minute build, with 30 small steps beside it."""
    build, read = graph.step(None, 900, 0.1)
    graph.chain([read], *[0.1, 2, 45] * 10)
    graph.chain([build], 0.1, 60)


def _edit_while_testing(graph: _Graph) -> None:
    """Five rounds: the tests run for two minutes while the next change is written."""
    for _ in range(5):
        _, read = graph.step(None, 120, 0.1)
        graph.chain([read], *[0.1, 0.1, 10] * 3)


def _fan_out(graph: _Graph) -> None:
    """24 jobs of 1 to 5 minutes. Shorter jobs have longer follow-ups."""
    lengths = [graph.rng.uniform(60, 300) for _ in range(24)]
    for job, seconds in zip(graph.step(None, *lengths), lengths, strict=True):
        graph.chain([job], 360 - seconds)


def _staggered(graph: _Graph) -> None:
    """Six pipelines of five stages, each of 10 s to 3 minutes."""
    for first in graph.step(None, *(graph.rng.uniform(10, 180) for _ in range(6))):
        graph.chain([first], *(graph.rng.uniform(10, 180) for _ in range(4)))


def _barriers(graph: _Graph) -> None:
    """Ten batches whose results come minutes apart, and are all needed."""
    for _ in range(10):
        graph.step(None, 1, 60, 120, 240)


def _one_long_wait(graph: _Graph) -> None:
    """A 50-minute command with nothing to do beside it, so that every heartbeat is wasted."""
    for seconds in (0.1, 0.1, 3000, 0.1):
        graph.step(None, seconds)


OVERLAPPING = {
    "long-build": _long_build,
    "edit-while-testing": _edit_while_testing,
    "fan-out": _fan_out,
    "staggered": _staggered,
}
SERIAL = {"barriers": _barriers, "one-long-wait": _one_long_wait}
CONTEXTS = (20_000, 100_000)


def graphs(seed: int = 0) -> dict[str, Workload]:
    """Return each graph, starting from a small context and from a large one."""
    shapes = OVERLAPPING | SERIAL
    return {
        f"{name}-{size // 1000}k": _build(shapes[name], size, seed) for name in shapes for size in CONTEXTS
    }


def _build(shape: Callable[[_Graph], None], prompt_tokens: int, seed: int) -> Workload:
    graph = _Graph(seed)
    shape(graph)
    graph.step(None)
    return Workload(prompt_tokens, tuple(graph.steps))


def overlaps(workload: Workload) -> bool:
    return any(step.needs is not None for step in workload.steps)
