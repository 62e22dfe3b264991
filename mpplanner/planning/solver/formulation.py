"""From a cost model's terms to the tables and rows of the integer program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mpplanner.hardware.choices import Candidates, Widths, is_coded
from mpplanner.planning.solver.problem import Assignment, Constraint, CostTable, Problem, constant
from mpplanner.resources.c_costs import COverheads
from mpplanner.resources.costs import Term
from mpplanner.resources.limits import Limit
from mpplanner.resources.usage import has_peak

Domain = Mapping[str, tuple[Any, ...]]  # the widths open to each choice, widest first
Scores = Mapping[str, Mapping[Any, float]]

# Coded widths lie so close that countless plans score nearly alike, and proofs take minutes.
_CODED_GAP = 1e-3


class Formulation:
    """A choice with one open width is a constant here; the others are the variables.

    A conversion between widths costs time on the device, so there is one only beside a choice that
    is `loose`, or that a rule sets or forces to be wide.
    """

    def __init__(self, candidates: Candidates, domain: Domain, loose: Iterable[str] = ()) -> None:
        self.candidates, self.domain = candidates, domain
        self.loose = {*loose, *(name for name, c in candidates.choices.items() if c.ruled)}
        self.loose.update(
            x.name for x in candidates.activations if x.accumulates or x.bits == (16,)
        )
        self.narrowest: Widths = {name: min(options) for name, options in domain.items()}
        self.variables = {name: options for name, options in domain.items() if len(options) > 1}
        self.coded = {name for name, options in domain.items() if any(map(is_coded, options))}
        self._tables: dict[Term, CostTable] = {}
        self._scratch_widths = dict(self.narrowest)  # a term reads only the entries set for it

    def problem(self, rows: Sequence[Constraint], scores: Scores | None = None) -> Problem:
        """Without scores, any assignment that keeps the rows will do."""
        costs = {
            name: {bits: scores[name][bits] if scores else 0.0 for bits in options}
            for name, options in self.variables.items()
        }
        seams = (seam for seam in self.candidates.seams if self.loose.isdisjoint(seam))
        forbidden = tuple(
            {name: bits for name, bits in bad.items() if name in self.variables}
            for bad in (*self.candidates.forbidden, *seams)
            if all(bits in self.domain[name] for name, bits in bad.items())
        )
        return Problem(costs, tuple(rows), forbidden, _CODED_GAP if self.coded else 0)

    def row(self, limit: Limit, around: Widths) -> Constraint:
        """The limit on a frozen schedule: the best one at the widths `around`."""
        usage = limit.meter.measure(around)
        model = usage.model

        def table(term: Term) -> CostTable:
            """Our C's code and stack follow all widths, so no few choices are theirs."""
            is_frozen = not term.choices and isinstance(model.overheads, COverheads)
            return constant(term.cost(around)) if is_frozen else self._table(term)

        tables = tuple(map(table, model.terms(limit.metric)))
        if not has_peak(limit.metric):
            return Constraint(tables, limit.amount)
        cuts = _undominated(model.cut_terms(usage.schedule.order))
        return Constraint(tables, limit.amount, tuple(tuple(map(table, cut)) for cut in cuts))

    def allows(self, widths: Widths) -> bool:
        is_open = all(bits in self.domain[name] for name, bits in widths.items())
        return is_open and self.candidates.is_legal(widths)

    def widths(self, assignment: Assignment) -> Widths:
        return {**self.narrowest, **assignment}

    def narrowest_is_least(self, row: Constraint) -> bool:
        """True if no wider width makes any part of the row smaller."""
        tables = {*row.tables, *(table for cut in row.cuts for table in cut)}
        return self.candidates.is_legal(self.narrowest) and all(
            table.at(self.narrowest) == min(table.costs.values()) for table in tables
        )

    def _table(self, term: Term) -> CostTable:
        if term not in self._tables:
            names = tuple(name for name in term.choices if name in self.variables)
            costs, widths = {}, self._scratch_widths
            for options in itertools.product(*(self.variables[name] for name in names)):
                widths.update(zip(names, options, strict=True))
                costs[options] = term.cost(widths)
            self._tables[term] = CostTable(names, costs)
        return self._tables[term]


def merged(domains: Sequence[Domain]) -> Domain:
    widths = {name: {bits for each in domains for bits in each[name]} for name in domains[0]}
    return {name: tuple(sorted(bits, reverse=True)) for name, bits in widths.items()}


def _undominated(cuts: Sequence[tuple[Term, ...]]) -> list[tuple[Term, ...]]:
    """A cut can go only if another holds all its terms: sizes at one width prove nothing."""
    kept: list[tuple[Term, ...]] = []
    for cut in cuts:
        while kept and set(kept[-1]) <= set(cut):
            kept.pop()
        if not kept or not set(cut) <= set(kept[-1]):
            kept.append(cut)
    return kept
