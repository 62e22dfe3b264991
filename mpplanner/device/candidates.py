"""The candidates that the device's kernels also compute rightly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mpplanner.device.kernel_limits import with_detours
from mpplanner.device.rates import with_rates
from mpplanner.errors import TargetError
from mpplanner.graph.model import Graph
from mpplanner.hardware.candidates import offered_candidates, with_legal_bases
from mpplanner.hardware.choices import Candidates
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import TargetPlatformCapabilities


def find_candidates(
    graph: Graph,
    tpc: TargetPlatformCapabilities,
    rules: Sequence[Rule] = (),
    values: Callable[[str], Any] | None = None,
) -> Candidates:
    return with_rates(_within_kernel_limits(offered_candidates(graph, tpc, rules, values)))


def _within_kernel_limits(candidates: Candidates) -> Candidates:
    """Forbid the widths that a kernel gets wrong. Where that would leave none, record the limit."""
    candidates, uses = with_detours(candidates)
    for use in uses:
        if failing := use.forbidden():
            with contextlib.suppress(TargetError):
                narrower = replace(candidates, forbidden=(*candidates.forbidden, *failing))
                narrower = with_legal_bases(narrower)
                if narrower.is_legal(narrower.base_widths):
                    candidates = narrower
    broken = ((use.origin, limit) for use in uses for limit in use.broken(candidates.base_widths))
    return replace(candidates, broken=tuple(broken))
