"""Solving a Problem with PuLP and in-process HiGHS."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import highspy
import pulp

from mpplanner.planning.solver.problem import (
    Assignment,
    Clock,
    Constraint,
    CostTable,
    Problem,
    Solution,
)

# HiGHS works to absolute tolerances, so the objective is scaled until its optimum is about this.
_OBJECTIVE_SIZE = 1e6
_LARGEST_COEFFICIENT = 1e8
_MOST_SOLVES = 12
_Status = highspy.HighsModelStatus
_INFEASIBLE = (_Status.kInfeasible, _Status.kUnboundedOrInfeasible)


def solve(problem: Problem, clock: Clock) -> Solution:
    """The best assignment. It is recounted exactly: no row is ever over by a tolerance."""
    scores = {name: _above_least(options) for name, options in problem.scores.items()}
    if not all(scores.values()):
        return Solution("infeasible")
    best: Assignment | None = None
    stated, misses = problem, 0
    for _ in range(_MOST_SOLVES):
        size = max((max(options.values()) for options in scores.values()), default=0) or 1.0
        found = _Model(replace(stated, scores=scores)).minimize_score(size, clock)
        if found.assignment is None:
            break
        broken = [row.at(found.assignment) > row.limit for row in problem.rows]
        if any(broken):
            misses += 1
            stated = _without(stated, found.assignment, broken, misses)
            continue
        best = found.assignment
        score = sum(scores[name][option] for name, option in best.items())
        if found.status != "optimal" or not 0 < score < 1e-3 * size:
            return found
        # The optimum is too small beside the largest score to be trusted. No option that costs
        # more than this whole assignment can be in it, so drop those and look again, closer.
        scores = {n: {o: s for o, s in each.items() if s <= score} for n, each in scores.items()}
    if best is not None:
        return Solution("feasible", best)
    return found if found.assignment is None and misses <= 1 else Solution("unknown")


def minimize(problem: Problem, row: Constraint, clock: Clock) -> Solution:
    """The assignment that makes `row` least, whatever the scores and the row's own limit."""
    return _Model(problem).minimize_row(row, clock)


def _above_least(options: Mapping[int, float]) -> dict[int, float]:
    finite = {option: score for option, score in options.items() if math.isfinite(score)}
    return {option: score - min(finite.values()) for option, score in finite.items()}


def _without(problem: Problem, miss: Assignment, broken: list[bool], misses: int) -> Problem:
    """Rule out an answer that only tolerance let in; if that recurs, add a margin too."""
    margin = 0 if misses == 1 else 2e-6 * 4 ** (misses - 2)
    rows = tuple(
        replace(row, limit=row.limit * (1 - margin * is_broken))
        for row, is_broken in zip(problem.rows, broken, strict=True)
    )
    row = problem.rows[broken.index(True)]
    tables = (*row.tables, *(table for cut in row.cuts for table in cut))
    culprit = {name: miss[name] for table in tables for name in table.variables}
    return replace(problem, rows=rows, forbidden=(*problem.forbidden, culprit))


class _Model:
    """One binary per variable and option, and joint variables where a table couples several."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.model = pulp.LpProblem("widths", pulp.LpMinimize)
        self.variables: list[Any] = []
        self.impossible = False
        self.picks: dict[tuple[str, ...], dict[tuple[int, ...], int]] = {}
        for name, options in problem.scores.items():
            picks = self.picks[name,] = {(o,): self._variable(1, "Integer") for o in options}
            self.model += self._sum(dict.fromkeys(picks.values(), 1)) == 1
        for together in problem.forbidden:
            chosen = [self.picks[name,].get((option,)) for name, option in together.items()]
            if None not in chosen:
                self._bound({i: 1 for i in chosen if i is not None}, len(chosen) - 1)
        for row in problem.rows:
            terms, offset = self._row(row)
            self._bound(terms, row.limit - offset, whole=not row.cuts)

    def minimize_score(self, size: float, clock: Clock) -> Solution:
        objective = {
            self.picks[name,][option,]: score / size * _OBJECTIVE_SIZE
            for name, options in self.problem.scores.items()
            for option, score in options.items()
        }
        return self._solve(objective, clock)

    def minimize_row(self, row: Constraint, clock: Clock) -> Solution:
        terms, _ = self._row(row)
        unit = self._unit(terms, whole=not row.cuts)
        return self._solve({index: cost / unit for index, cost in terms.items()}, clock)

    def _variable(self, most: float | None, kind: str = "Continuous") -> int:
        self.variables.append(self.model.add_variable(f"v{len(self.variables):07}", 0, most, kind))
        return len(self.variables) - 1

    def _sum(self, terms: Mapping[int, float]) -> Any:
        return pulp.lpSum(cost * self.variables[index] for index, cost in terms.items())

    def _joint(self, table: CostTable) -> dict[tuple[int, ...], int]:
        """A variable per combination, tied to the binaries by its marginals."""
        if table.variables not in self.picks:
            singles = [self.picks[name,] for name in table.variables]
            joint = self.picks[table.variables] = {
                options: self._variable(1)
                for options in table.costs
                if all((o,) in picks for o, picks in zip(options, singles, strict=True))
            }
            for position, picks in enumerate(singles):
                for (option,), pick in picks.items():
                    parts = {i: 1 for options, i in joint.items() if options[position] == option}
                    self.model += self._sum(parts | {pick: -1}) == 0
        return self.picks[table.variables]

    def _linear(self, tables: Iterable[CostTable]) -> tuple[dict[int, float], float]:
        """Coefficients above each table's least cost, and the sum of those least costs."""
        terms: dict[int, float] = defaultdict(int)
        offset: float = 0
        for table in tables:
            least = min(table.costs.values())
            offset += least
            if any(cost != least for cost in table.costs.values()):
                for options, index in self._joint(table).items():
                    terms[index] += table.costs[options] - least
        return {index: cost for index, cost in terms.items() if cost}, offset

    def _row(self, row: Constraint) -> tuple[dict[int, float], float]:
        """Cuts meet in one peak variable: repeating the other terms in each is far slower."""
        terms, offset = self._linear(row.tables)
        if row.cuts:
            cuts = [self._linear(cut) for cut in row.cuts]
            floor, peak = max(least for _, least in cuts), self._variable(None)
            for parts, least in cuts:
                if least + sum(parts.values()) > floor:
                    self.model += self._sum(parts | {peak: -1}) <= floor - least
            terms[peak], offset = 1, offset + floor
        return terms, offset

    def _unit(self, terms: Mapping[int, float], whole: bool) -> float:
        """What to divide a row by. Bytes stay bytes: a row divided by its limit overshoots."""
        largest = max(terms.values(), default=1)
        if not whole:
            return 1
        if not all(isinstance(cost, int) for cost in terms.values()):
            return largest / _OBJECTIVE_SIZE
        return max(math.gcd(*map(int, terms.values())), largest / _LARGEST_COEFFICIENT, 1)

    def _bound(self, terms: Mapping[int, float], limit: float, whole: bool = True) -> None:
        self.impossible |= limit < 0
        if not terms or math.isinf(limit):
            return
        if whole and all(isinstance(cost, int) for cost in terms.values()):
            step = math.gcd(*map(int, terms.values()))
            limit = (int(limit) // step + 0.25) * step
        unit = self._unit(terms, whole)
        self.model += self._sum({i: cost / unit for i, cost in terms.items()}) <= limit / unit

    def _solve(self, objective: Mapping[int, float], clock: Clock) -> Solution:
        if self.impossible:
            return Solution("infeasible")
        if not self.problem.scores:
            return Solution("optimal", {})
        if clock.left <= 0:
            return Solution("unknown")
        self.model += self._sum({0: 0.0} | dict(objective))
        highs = self._run(clock, presolve="on")
        if highs.getModelStatus() in _INFEASIBLE:
            # Presolve can rule out a row that is met only exactly, so its verdict is checked.
            highs = self._run(clock, presolve="off")
        status = highs.getModelStatus()
        if status in _INFEASIBLE:
            return Solution("infeasible")
        if highs.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
            return Solution("unknown")
        assignment = {
            name: max(options, key=lambda o: self.variables[self.picks[name,][o,]].varValue)
            for name, options in self.problem.scores.items()
        }
        return Solution("optimal" if status == _Status.kOptimal else "feasible", assignment)

    def _run(self, clock: Clock, presolve: str) -> highspy.Highs:
        """PuLP 3 calls a time-out optimal and PuLP 4 does not, so HiGHS itself is asked."""
        limit, start = None if math.isinf(clock.left) else max(0, clock.left), time.monotonic()
        gap = self.problem.gap
        solver = pulp.HiGHS(msg=False, timeLimit=limit, gapRel=gap, gapAbs=0, presolve=presolve)
        self.model.solve(solver)
        clock.left -= time.monotonic() - start
        return self.model.solverModel
