"""The best widths for given scores, checked by the calculator and repaired until they fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mpplanner.hardware.choices import CODED_BITS, Widths, is_coded
from mpplanner.planning.solver import ilp
from mpplanner.planning.solver.feasibility import Feasibility, fitting_widths
from mpplanner.planning.solver.formulation import Domain, Formulation, Scores
from mpplanner.planning.solver.problem import Clock, Constraint, constant, total
from mpplanner.resources.limits import Limit
from mpplanner.resources.utilization import RUTarget

_MOST_REPAIRS = 12
_MOST_TRIES = 4  # to fill a limit better, once a plan keeps it
_FULL = 0.997  # of a limit
_UNUSED = 5e-4  # of a limit, that is worth another solve
_ROUGH = 0.01  # of the score, that an estimate may miss the best by
_SMALL_FLASH = 2**19  # bytes; in more, a kernel's code hardly counts
STORED = (RUTarget.WEIGHTS, RUTarget.TOTAL)


@dataclass(frozen=True)
class Chosen:
    widths: Widths
    optimal: bool  # the solver proved it best for its scores


class Solver:
    """Scores do not enter the rows, so one Solver serves many sets of them."""

    def __init__(self, reach: Feasibility, limits: Sequence[Limit], clock: Clock) -> None:
        self.formulation, self.fallback_widths, self.meter = (
            reach.formulation,
            reach.fallback_widths,
            reach.meter,
        )
        self.limits, self.clock = limits, clock
        self._rows = [self._row(limit) for limit in limits]

    def best(self, scores: Scores) -> Chosen:
        found = [self._repaired(scores)]
        for some in self._with_less_code(found[0]):
            barred = {
                n: {x: y if x in some[n] else math.inf for x, y in scores[n].items()} for n in some
            }
            found.append(self._repaired({**scores, **barred}))
        best = min(filter(None, found), key=lambda x: self._score(scores, x.widths), default=None)
        return best or Chosen(self._raised(scores), False)

    def _with_less_code(self, first: Chosen | None) -> list[Domain]:
        """No row sees the code that our C adds for another width of activations, for a decoder or
        for unpacking. Where weights may be coded, these parts of the domain do without some."""
        stage = self.formulation
        if stage.candidates.tpc.runtime.export != "c" or not stage.coded:
            return []
        free = (x.name for x in stage.candidates.activations if x.name in stage.variables)
        unmoved = {name: (self.fallback_widths[name],) for name in free}
        is_moved = not first or any(first.widths[name] not in x for name, x in unmoved.items())
        parts: list[Domain] = [unmoved] if unmoved and is_moved else []
        if any(x.metric in STORED and x.amount < _SMALL_FLASH for x in self.limits):
            for coded in (True, False):
                kind = {
                    name: tuple(
                        x for x in stage.domain[name] if x == CODED_BITS or is_coded(x) == coded
                    )
                    for name in stage.coded
                }
                parts.append(unmoved | kind)
        return parts

    def _repaired(self, scores: Scores) -> Chosen | None:
        """Rows count cuts, but a device places an arena, which may be larger. So check, and
        where a limit is broken, keep that much room in its row and solve again."""
        margins, tried, kept = [0.0] * len(self.limits), list[Widths](), None
        may_fill, is_capped = bool(self.formulation.coded), True
        for attempt in range(_MOST_REPAIRS):
            pairs = zip(self._rows, margins, strict=True)
            rows = [self._with_margin(row, margin, is_capped) for row, margin in pairs]
            found = ilp.solve(self.formulation.problem(rows, scores), self.clock)
            if found.assignment is None:
                break
            widths = self.formulation.widths(found.assignment)
            if not (broken := self._broken(widths)):
                kept, less = Chosen(widths, found.status == "optimal"), self._less(margins, widths)
                if not may_fill or less == margins:
                    break
                margins, may_fill = less, False
            for index in broken:
                unmodelled = self.limits[index].used(widths) - self._rows[index].at(widths)
                grown = margins[index] + abs(margins[index]) * (0.1 if attempt < 6 else 1)
                margins[index] = max(unmodelled, grown)
            is_capped &= widths not in tried
            tried.append(widths)
        return kept

    def estimate(self, scores: Scores) -> Widths:
        """About the best widths by the rows alone, where coded layers have any that are scored."""
        unscored = {x: {self.fallback_widths[x]: math.inf} for x in self.formulation.coded}
        scores = {**scores, **{name: {**x, **scores[name]} for name, x in unscored.items()}}
        stage = self._stage({x: tuple(sorted(scores[x], reverse=True)) for x in unscored})
        wide = type(self)(
            Feasibility(stage, self.fallback_widths, self.meter), self.limits, self.clock
        )
        problem = replace(stage.problem(wide._first_rows(), scores), gap=_ROUGH)
        found = ilp.solve(problem, self.clock).assignment
        return self.fallback_widths if found is None else stage.widths(found)

    def among(self, some: Domain) -> Solver | None:
        """The same problem with other widths for some choices, if any of those keep the limits."""
        stage = self._stage(some)
        widths = fitting_widths(stage, self.limits, self.fallback_widths, self.clock)
        if widths is None:
            return None
        return type(self)(Feasibility(stage, widths, self.meter), self.limits, self.clock)

    def opened(self, more: Domain, limits: Sequence[Limit] = ()) -> Solver:
        """The same problem with more widths for some choices, and any further limits."""
        domain = {**self.formulation.domain, **more}
        formulation = Formulation(self.formulation.candidates, domain, loose=more)
        reach = Feasibility(formulation, self.fallback_widths, self.meter)
        return type(self)(reach, [*self.limits, *limits], self.clock)

    def _stage(self, some: Domain) -> Formulation:
        given = self.formulation
        return Formulation(given.candidates, {**given.domain, **some}, given.loose)

    def _first_rows(self) -> Sequence[Constraint]:
        """With room for the code that the fallback widths need beyond the base widths'."""
        rows = list(self._rows)
        for index, (limit, row) in enumerate(zip(self.limits, self._rows, strict=True)):
            unseen = limit.used(self.fallback_widths) - row.at(self.fallback_widths)
            if limit.metric in STORED and unseen > 0:
                rows[index] = replace(row, limit=row.limit - unseen)
        return rows

    def _less(self, margins: Sequence[float], widths: Widths) -> list[float]:
        """Margins that are no more than these widths need in flash. Coded weights can use any
        room, and a row overstates it where channels are dropped or fewer kernels are linked."""
        less = list(margins)
        for index, (limit, row) in enumerate(zip(self.limits, self._rows, strict=True)):
            needed = limit.used(widths) - row.at(widths)
            if limit.metric in STORED and margins[index] - needed > _UNUSED * limit.amount:
                less[index] = needed
        return less

    def _raised(self, scores: Scores) -> Widths:
        """The fallback widths, bettered one at a time, for when the rows lead nowhere."""
        widths, candidates = self.fallback_widths, self.formulation.candidates

        def gain_per_bit(name: str, bits: float) -> float:
            tensor = candidates.graph.tensors.get(name)  # a device's graph may have renamed it
            more = (tensor.elements if tensor else 1) * (bits - widths[name])
            return (scores[name][widths[name]] - scores[name][bits]) / max(1, more)

        variables, base = self.formulation.variables, candidates.base_widths
        steps = [
            (name, bits) for name in variables for bits in variables[name] if bits <= base[name]
        ]
        for name, bits in sorted(steps, key=lambda step: -gain_per_bit(*step)):
            trial = {**widths, name: bits}
            is_better = self.clock.left > 0 and scores[name][bits] < scores[name][widths[name]]
            if is_better and self.formulation.allows(trial) and not self._broken(trial):
                widths = trial
        return widths

    def _score(self, scores: Scores, widths: Widths) -> float:
        return sum(scores[name][widths[name]] for name in self.formulation.variables)

    def _broken(self, widths: Widths) -> list[int]:
        return [index for index, limit in enumerate(self.limits) if not limit.holds(widths)]

    def _row(self, limit: Limit) -> Constraint:
        """On the schedule of the base widths, unless only that of the fallback widths fits.

        Layers that run by rows make just the room that those widths need. A decoder needs more,
        which they can make too, so its row is on the schedule that takes the least.
        """
        is_ram = limit.metric is RUTarget.ACTIVATION
        if is_ram and self.formulation.coded and limit.meter.base.model.stretches:
            limit = replace(limit, meter=limit.meter.within({limit.metric: 0}))
        row = self.formulation.row(limit, limit.meter.base.widths)
        fits = row.at(self.fallback_widths) <= row.limit
        return row if fits else self.formulation.row(limit, self.fallback_widths)

    def _with_margin(self, row: Constraint, margin: float, is_capped: bool) -> Constraint:
        """If `is_capped`, only as much as the fallback widths can keep, so a solution remains."""
        if not is_capped:
            return replace(row, limit=row.limit - margin)
        spare = max(0, row.limit - row.at(self.fallback_widths))
        if not margin or not row.cuts:
            return replace(row, limit=row.limit - min(margin, spare))
        ceiling = row.peak(self.fallback_widths) + spare
        rooms = (min(int(margin), ceiling - total(cut, self.fallback_widths)) for cut in row.cuts)
        cuts = tuple((*cut, constant(room)) for cut, room in zip(row.cuts, rooms, strict=True))
        return replace(row, cuts=cuts)


class CompiledSolver(Solver):
    """Where a compiler judges, a row is only an estimate of its figure, and may err either way.

    So each row's allowance moves until the compiled model just keeps the limit.
    """

    def __init__(self, reach: Feasibility, limits: Sequence[Limit], clock: Clock) -> None:
        super().__init__(reach, limits, clock)
        base = self.formulation.candidates.base_widths
        is_typical = self.formulation.allows(base) and not self.formulation.coded
        near = base if is_typical else self.fallback_widths
        self._allowances = [
            math.inf if limit.metric is RUTarget.ACTIVATION else self._allowance(index, near)
            for index, limit in enumerate(limits)
        ]

    def best(self, scores: Scores) -> Chosen:
        floors = [row.at(self.fallback_widths) for row in self._rows]
        tops, allowances = [math.inf] * len(floors), self._allowances
        fitting: list[tuple[float, Chosen, list[float]]] = []
        tried: list[Widths] = []
        for attempt in range(_MOST_REPAIRS):
            allowances = [
                max(f, min(a, t)) for f, a, t in zip(floors, allowances, tops, strict=True)
            ]
            rows = [replace(row, limit=x) for row, x in zip(self._rows, allowances, strict=True)]
            found = ilp.solve(self.formulation.problem(rows, scores), self.clock)
            if found.assignment is None:
                break
            widths = self.formulation.widths(found.assignment)
            if widths in tried:
                break
            tried.append(widths)
            broken = self._broken(widths)
            # The row of SRAM is rough, so the same plan without wide activations is tried too.
            base = self.formulation.candidates.base_widths
            kept = (
                {name: min(bits, base[name]) for name, bits in widths.items()} if broken else widths
            )
            if self.formulation.allows(kept) and not self._broken(kept):
                chosen = Chosen(kept, found.status == "optimal")
                fitting.append((self._score(scores, kept), chosen, allowances))
            if fitting and (attempt >= _MOST_TRIES or (not broken and self._is_full(widths))):
                break
            for index in broken:  # ever more sharply, so that it ends
                share = _FULL ** (2 ** max(0, attempt - 2))
                tops[index] = min(tops[index], share * self._allowance(index, widths))
            allowances = [max(x, self._allowance(i, widths)) for i, x in enumerate(allowances)]
        if not fitting:
            return Chosen(self._raised(scores), False)
        _, chosen, self._allowances = min(fitting, key=lambda each: each[0])
        return chosen

    def _row(self, limit: Limit) -> Constraint:
        """Without buffers for weights, which the compiler gives up before it breaks a limit."""
        row = super()._row(limit)
        weights = {choice.name for choice in self.formulation.candidates.weights}
        cuts = (tuple(x for x in cut if weights.isdisjoint(x.variables)) for cut in row.cuts)
        return replace(row, cuts=tuple(cuts))

    def _first_rows(self) -> Sequence[Constraint]:
        return [replace(row, limit=x) for row, x in zip(self._rows, self._allowances, strict=True)]

    def _allowance(self, index: int, widths: Widths) -> float:
        """The row's value at the limit, if the estimate errs there as it does at these widths."""
        limit = self.limits[index]
        used = limit.used(widths)
        return limit.amount * self._rows[index].at(widths) / used if used else math.inf

    def _is_full(self, widths: Widths) -> bool:
        stored = (x for x in self.limits if x.metric in STORED)
        return any(limit.used(widths) >= _FULL**2 * limit.amount for limit in stored)


def solver_for(reach: Feasibility, limits: Sequence[Limit], clock: Clock) -> Solver:
    is_compiled = any(limit.meter.measure(reach.fallback_widths).compilation for limit in limits)
    return (CompiledSolver if is_compiled else Solver)(reach, limits, clock)
