"""Tools for testing an agent, or a replacement for a built-in store or operation manager."""

from typing import TYPE_CHECKING

from harness.testing.scripted import ScriptedModel, call
from harness.util.lazy import lazy_names

if TYPE_CHECKING:
    from harness.testing.checkers import audit
    from harness.testing.checkers.evidence import Evidence
    from harness.testing.disk import SimulatedDisk
    from harness.testing.operations_conformance import OperationsConformance
    from harness.testing.relay_conformance import RelayConformance
    from harness.testing.server import ProviderServer
    from harness.testing.simulator import Simulator
    from harness.testing.simulator.plan import Plan
    from harness.testing.store_conformance import StoreConformance
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "Evidence": "harness.testing.checkers.evidence",
            "OperationsConformance": "harness.testing.operations_conformance",
            "Plan": "harness.testing.simulator.plan",
            "ProviderServer": "harness.testing.server",
            "RelayConformance": "harness.testing.relay_conformance",
            "SimulatedDisk": "harness.testing.disk",
            "Simulator": "harness.testing.simulator",
            "StoreConformance": "harness.testing.store_conformance",
            "audit": "harness.testing.checkers",
        },
    )

__all__ = [
    "Evidence",
    "OperationsConformance",
    "Plan",
    "ProviderServer",
    "RelayConformance",
    "ScriptedModel",
    "SimulatedDisk",
    "Simulator",
    "StoreConformance",
    "audit",
    "call",
]
