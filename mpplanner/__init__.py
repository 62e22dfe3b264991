"""Fit a trained neural network onto an edge chip.

Only the names in `__all__` are public. Each is imported on first use, so that the command starts
quickly and sizing a file does not load PyTorch.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from mpplanner._util.version import VERSION

if TYPE_CHECKING:
    from mpplanner.api.analysis import Analysis
    from mpplanner.api.calls import (
        analyze,
        compute_resource_utilization_data,
        diagnose,
        load_plan,
        prepare,
        profile,
        requires_mixed_precision,
        search,
        sweep,
    )
    from mpplanner.api.frontier import Frontier
    from mpplanner.api.plan import Plan
    from mpplanner.errors import (
        ArgumentError,
        DataError,
        ExportError,
        InfeasibleBudgetError,
        ModelError,
        MPPlannerError,
        TargetError,
    )
    from mpplanner.export.formats import ExportResult
    from mpplanner.hardware.loading import load_tpc
    from mpplanner.hardware.rules import Rule
    from mpplanner.hardware.schema import TargetPlatformCapabilities
    from mpplanner.planning.config import SearchConfig
    from mpplanner.planning.fidelity.result import Fidelity
    from mpplanner.planning.prepared import PreparedGraph
    from mpplanner.resources.calculator import ResourceUtilizationCalculator
    from mpplanner.resources.utilization import (
        BitwidthMode,
        ResourceUtilization,
        RUTarget,
        TargetInclusionCriterion,
    )
    from mpplanner.simulation.data.files import Files
    from mpplanner.simulation.synthetic.settings import Synthetic
    from mpplanner.tools.diagnosis.result import Diagnosis
    from mpplanner.tools.emulation.profile_result import EmulatedProfile
    from mpplanner.tools.profiling.result import Profile

__version__ = VERSION

# These libraries report on their use unless told otherwise before they load. Child processes
# inherit the setting, and a value that the user has set stands.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[_switch] = os.environ.get(_switch) or "1"

__all__ = [
    "Analysis",
    "ArgumentError",
    "BitwidthMode",
    "DataError",
    "Diagnosis",
    "EmulatedProfile",
    "ExportError",
    "ExportResult",
    "Fidelity",
    "Files",
    "Frontier",
    "InfeasibleBudgetError",
    "MPPlannerError",
    "ModelError",
    "Plan",
    "PreparedGraph",
    "Profile",
    "RUTarget",
    "ResourceUtilization",
    "ResourceUtilizationCalculator",
    "Rule",
    "SearchConfig",
    "Synthetic",
    "TargetError",
    "TargetInclusionCriterion",
    "TargetPlatformCapabilities",
    "analyze",
    "compute_resource_utilization_data",
    "diagnose",
    "load_plan",
    "load_tpc",
    "prepare",
    "profile",
    "requires_mixed_precision",
    "search",
    "sweep",
]

# Where the public names live, lightest module first.
_HOMES = (
    "errors",
    "resources.utilization",
    "planning.config",
    "planning.fidelity.result",
    "simulation.data.files",
    "simulation.synthetic.settings",
    "hardware.rules",
    "hardware.loading",
    "resources.calculator",
    "tools.emulation.profile_result",
    "api.calls",
    "api.analysis",
    "tools.diagnosis.result",
    "api.plan",
    "api.frontier",
    "export.formats",
    "tools.profiling.result",
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"mpplanner.{home}")
        if hasattr(module, name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'mpplanner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
