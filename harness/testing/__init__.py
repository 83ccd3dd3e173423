"""Tools for testing an agent, or a replacement for a built-in store or operation manager."""

from typing import TYPE_CHECKING

from harness.util.lazy import export_lazily

if TYPE_CHECKING:
    from harness.testing.checkers import audit
    from harness.testing.checkers.evidence import Evidence
    from harness.testing.disk import SimulatedDisk
    from harness.testing.disk_conformance import DiskConformance
    from harness.testing.operations_conformance import OperationsConformance
    from harness.testing.relay_conformance import RelayConformance
    from harness.testing.scripted import ScriptedModel, call
    from harness.testing.server import ProviderServer
    from harness.testing.simulator import Simulator
    from harness.testing.simulator.own_tools import OwnTool, effect
    from harness.testing.simulator.plan import Plan
    from harness.testing.store_conformance import StoreConformance

export_lazily(
    __name__,
    {
        "checkers": "audit",
        "checkers.evidence": "Evidence",
        "disk": "SimulatedDisk",
        "disk_conformance": "DiskConformance",
        "operations_conformance": "OperationsConformance",
        "relay_conformance": "RelayConformance",
        "scripted": "ScriptedModel call",
        "server": "ProviderServer",
        "simulator": "Simulator",
        "simulator.own_tools": "OwnTool effect",
        "simulator.plan": "Plan",
        "store_conformance": "StoreConformance",
    },
)

__all__ = [
    "DiskConformance",
    "Evidence",
    "OperationsConformance",
    "OwnTool",
    "Plan",
    "ProviderServer",
    "RelayConformance",
    "ScriptedModel",
    "SimulatedDisk",
    "Simulator",
    "StoreConformance",
    "audit",
    "call",
    "effect",
]
