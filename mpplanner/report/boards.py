"""Finding the smallest built-in device that holds a model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mpplanner.errors import MPPlannerError
from mpplanner.hardware.choices import Widths
from mpplanner.hardware.loading import builtin_names, load_tpc
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.prepared import PreparedGraph
from mpplanner.resources.gaps import find_gaps
from mpplanner.resources.limits import Limit, device_limits, device_memories
from mpplanner.resources.modes import single_precision
from mpplanner.resources.storage import Nominal
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import RUTarget
from mpplanner.search.feasibility import keeps

_BOARD_FIELDS = {"name", "revision", "description", "sources", "memory"}  # move no model's size


def fits(prepared: PreparedGraph, limits: Sequence[Limit], widths: Widths) -> bool:
    return keeps(prepared.candidates, limits, widths) and not find_gaps(prepared.candidates)


def smallest(given: PreparedGraph, only_smaller: bool) -> tuple[str, PreparedGraph] | None:
    """By RAM, then flash, at single precision. `only_smaller` than the given target.

    A target that leaves either memory open would hold anything, so it is no candidate.
    """
    targets = {name: load_tpc(name) for name in builtin_names()}
    tried: dict[str, Usage] = {}  # by runtime: its boards need not count the model again
    for name, tpc in sorted(targets.items(), key=lambda item: _capacity(item[1])):
        ram, flash = _capacity(tpc)
        if math.inf in (ram, flash) or (only_smaller and (ram, flash) >= _capacity(given.tpc)):
            continue
        runtime = tpc.model_dump_json(exclude=_BOARD_FIELDS)
        known = tried.get(runtime)
        if known and (
            known.amount(RUTarget.WEIGHTS) > flash or known.amount(RUTarget.ACTIVATION) > ram
        ):
            continue
        try:
            prepared = replace(given, tpc=tpc)
        except MPPlannerError:
            continue  # it forbids what a rule asks for
        widths = single_precision(prepared.candidates)
        if tpc.storage.compression == "none" and _bare_weights(prepared, widths) > flash:
            continue
        if fits(prepared, device_limits(prepared.deployed), widths):
            return name, prepared
        tried[runtime] = prepared.deployed.measure(widths)
    return None


def _capacity(tpc: TargetPlatformCapabilities) -> tuple[float, float]:
    pools: Mapping[str, float] = device_memories(tpc)
    shared = pools.get("shared", math.inf)
    return pools.get("ram", shared), pools.get("flash", shared)


def _bare_weights(prepared: PreparedGraph, widths: Widths) -> int:
    """A lower bound that is quick to count."""
    storage = Nominal(prepared.candidates)
    return sum(storage.constant(choice.name, widths) for choice in prepared.candidates.weights)
