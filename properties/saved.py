"""The plans that are kept in this package's folders."""

from pathlib import Path

from harness.testing import Plan
from harness.testing.simulator.loading import plans_in


def saved_plans(folder: str) -> dict[str, Plan]:
    return plans_in(Path(__file__).with_name(folder))
