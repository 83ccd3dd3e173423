"""Makes a failing plan small, by dropping one part of its JSON at a time."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from harness.errors import ConfigError
from harness.testing.simulator.plan import Plan


def shrink(plan: Plan, fails: Callable[[Plan], bool]) -> Plan:
    """No single element or field can be dropped from the result, and no number halved, and have it fail."""
    while True:
        before, tried = plan, 0
        # After a success the search goes on from the same place, since what came before has just been tried.
        while candidates := list(_smaller(json.loads(plan.to_json())))[tried:]:
            for candidate in candidates:
                with suppress(ConfigError):
                    if (smaller := Plan.from_json(json.dumps(candidate))) != plan and fails(smaller):
                        plan = smaller
                        break
                tried += 1
        if plan == before:
            return plan


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for index in range(len(value)):
            yield value[:index] + value[index + 1 :]
        for index, member in enumerate(value):
            yield from ([*value[:index], each, *value[index + 1 :]] for each in _smaller(member))
    elif isinstance(value, dict):
        for dropped in value:
            yield {name: member for name, member in value.items() if name != dropped}
        for name, member in value.items():
            if name not in ("window", "settings", "seed"):
                yield from ({**value, name: each} for each in _smaller(member))
    elif type(value) in (int, float) and value >= 2:
        yield value // 2
