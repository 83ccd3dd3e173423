"""Many sessions in one process, for services."""

from harness.host.host import Host

__all__ = ["Host"]
