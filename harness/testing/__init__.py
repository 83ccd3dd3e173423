"""For testing an agent, or a part that replaces one of ours."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_names
from harness.testing.scripted import ScriptedModel, call

if TYPE_CHECKING:
    from harness.testing.checkers import audit
    from harness.testing.disk import SimulatedDisk
    from harness.testing.operations_conformance import OperationsConformance
    from harness.testing.server import ProviderServer
    from harness.testing.store_conformance import StoreConformance
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "OperationsConformance": "harness.testing.operations_conformance",
            "ProviderServer": "harness.testing.server",
            "SimulatedDisk": "harness.testing.disk",
            "StoreConformance": "harness.testing.store_conformance",
            "audit": "harness.testing.checkers",
        },
    )

__all__ = [
    "OperationsConformance",
    "ProviderServer",
    "ScriptedModel",
    "SimulatedDisk",
    "StoreConformance",
    "audit",
    "call",
]
