"""An agent for Harbor, which runs Terminal-Bench. It needs Python 3.12 and the extra `harbor`."""

from harness.harbor.agent import Harness

__all__ = ["Harness"]
