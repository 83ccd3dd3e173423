"""Bugs to plant, by subject. Each patches the product, never the simulator."""

from properties.bugs import (  # noqa: F401  # Each adds to `BUGS`.
    decisions,
    delivery,
    effects,
    past_faults,
    requests,
    results,
    services,
    storage,
    subagents,
)
from properties.bugs.planting import BUGS, Bug

__all__ = ["BUGS", "Bug"]
