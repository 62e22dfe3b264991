"""What a report is about."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mpplanner.hardware.choices import Widths
from mpplanner.planning.fidelity.result import Explanation, Fidelity
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.sizing import Sizing
from mpplanner.resources.limits import Limit
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import ResourceUtilization, RUTarget

Record = dict[str, Any]  # plain values, as JSON holds them


@dataclass(frozen=True, eq=False)
class ReportInput:
    """A model at one choice of widths. Only a plan gives `status` to `swept`."""

    sizing: Sizing
    prepared: PreparedGraph
    widths: Widths
    verdict: tuple[str, str]  # with its reason
    status: str | None = None
    fidelity: Fidelity | None = None
    explanation: Explanation = field(default_factory=Explanation)
    scores: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    frontier: Sequence[tuple[ResourceUtilization, Fidelity]] = ()
    swept: RUTarget | None = None  # the frontier's metric, if it is known
    accuracy: Record | None = None  # of the model as it stands
    baseline: Record | None = None  # the comparison with an earlier run

    @property
    def is_plan(self) -> bool:
        return self.status is not None

    @cached_property
    def usage(self) -> Usage:
        return self.prepared.meter.measure(self.widths)

    @cached_property
    def limits(self) -> list[Limit]:
        return self.prepared.limits(self.sizing.budget)
