"""One set of limits, with the widths that are open under them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from mpplanner.planning.solver.feasibility import check_feasibility
from mpplanner.planning.solver.formulation import Domain
from mpplanner.planning.solver.problem import Clock
from mpplanner.resources.limits import Limit
from mpplanner.resources.meter import Meter
from mpplanner.resources.pruning import Programs
from mpplanner.resources.utilization import RUTarget

if TYPE_CHECKING:
    from mpplanner.planning.solver.solving import Solver


class Goal:
    """Raises InfeasibleBudgetError if no widths keep the limits. That needs shapes only."""

    def __init__(self, meter: Meter, limits: Sequence[Limit], time_limit: float | None) -> None:
        self.meter, self.limits, self._clock = meter, limits, Clock(time_limit)
        self._reach = check_feasibility(meter, limits, self._clock, hopeful=True)

    @property
    def domain(self) -> Domain:
        return self._reach.formulation.domain

    @property
    def ram_excess(self) -> float:
        """By how much the base widths break a limit on RAM."""
        base = self.meter.model.candidates.base_widths
        limits = (x for x in self.limits if x.metric is RUTarget.ACTIVATION)
        return max([0, *(limit.used(base) - limit.amount for limit in limits)])

    @cached_property
    def solver(self) -> Solver:
        from mpplanner.planning.solver.solving import solver_for

        return solver_for(self._reach, self.limits, self._clock)

    def judged_by(self, programs: Programs) -> Goal:
        """The same, measured with the plan's own codes."""
        has_coded = bool(self._reach.formulation.coded)
        given = (self.meter, *(limit.meter for limit in self.limits))
        meters = {x: x.with_programs(programs, has_coded) for x in given}
        if all(new is old for old, new in meters.items()):
            return self
        limits = [replace(limit, meter=meters[limit.meter]) for limit in self.limits]
        return Goal(meters[self.meter], limits, self._clock.left)
