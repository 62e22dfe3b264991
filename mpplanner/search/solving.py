"""The best widths for given scores, checked by the calculator and repaired until they fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mpplanner.hardware.choices import Widths
from mpplanner.resources.limits import Limit
from mpplanner.search import ilp
from mpplanner.search.feasibility import Reach
from mpplanner.search.formulation import Domain, Formulation, Scores
from mpplanner.search.problem import Clock, Row, constant, total

_MOST_REPAIRS = 12


@dataclass(frozen=True)
class Chosen:
    widths: Widths
    optimal: bool  # the solver proved it best for its scores


class Solver:
    """Scores do not enter the rows, so one Solver serves many sets of them."""

    def __init__(self, reach: Reach, limits: Sequence[Limit], clock: Clock) -> None:
        self.formulation, self.witness = reach.formulation, reach.witness
        self.limits, self.clock = limits, clock
        self._rows = [self._row(limit) for limit in limits]

    def best(self, scores: Scores) -> Chosen:
        """Rows count cuts, but a device places an arena, which may be larger. So check, and
        where a limit is broken, keep that much room in its row and solve again."""
        margins = [0.0] * len(self.limits)
        for attempt in range(_MOST_REPAIRS):
            rows = [self._with_margin(*pair) for pair in zip(self._rows, margins, strict=True)]
            found = ilp.solve(self.formulation.problem(rows, scores), self.clock)
            if found.assignment is None:
                break
            widths = self.formulation.widths(found.assignment)
            if all(limit.holds(widths) for limit in self.limits):
                return Chosen(widths, found.status == "optimal")
            for index, (limit, row) in enumerate(zip(self.limits, self._rows, strict=True)):
                if not limit.holds(widths):
                    unmodelled = limit.used(widths) - row.at(widths)
                    margins[index] = max(unmodelled, margins[index] * (1.1 if attempt < 6 else 2))
        return Chosen(self.witness, False)

    def opened(self, more: Domain) -> Solver:
        """The same problem with more widths for some choices."""
        formulation = Formulation(self.formulation.candidates, {**self.formulation.domain, **more})
        return Solver(Reach(formulation, self.witness), self.limits, self.clock)

    def _row(self, limit: Limit) -> Row:
        """On the schedule of the base widths, unless only the witness's own schedule fits."""
        row = self.formulation.row(limit, limit.meter.base.widths)
        fits = row.at(self.witness) <= row.limit
        return row if fits else self.formulation.row(limit, self.witness)

    def _with_margin(self, row: Row, margin: float) -> Row:
        """Each cut keeps the margin only as far as the witness can, so a solution remains."""
        spare = max(0, row.limit - row.at(self.witness))
        if not margin or not row.cuts:
            return replace(row, limit=row.limit - min(margin, spare))
        ceiling = row.peak(self.witness) + spare
        rooms = (min(int(margin), ceiling - total(cut, self.witness)) for cut in row.cuts)
        cuts = tuple((*cut, constant(room)) for cut, room in zip(row.cuts, rooms, strict=True))
        return replace(row, cuts=cuts)
