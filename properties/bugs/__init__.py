"""Bugs to plant, by subject. Each patches the product, never the simulator."""

from properties.bugs import decisions, delivery, effects, requests, results, storage, subagents
from properties.bugs.planting import BUGS, Bug

__all__ = ["BUGS", "Bug", "decisions", "delivery", "effects", "requests", "results", "storage", "subagents"]
