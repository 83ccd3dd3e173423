"""The former home of `harness.tools.registry`. Delete it once nothing imports it."""

from harness.tools.registry import BUILT_IN, built_in_tools

__all__ = ["BUILT_IN", "built_in_tools"]
