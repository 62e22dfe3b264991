"""The integer program as plain numbers, small enough to write by hand."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Assignment = Mapping[str, int]  # an option for each variable


@dataclass(frozen=True, eq=False)
class CostTable:
    """A cost for each combination of a few variables' options. With none, it is a constant."""

    variables: tuple[str, ...]
    costs: Mapping[tuple[int, ...], float]

    def at(self, assignment: Assignment) -> float:
        return self.costs[tuple(assignment[name] for name in self.variables)]


def constant(cost: float) -> CostTable:
    return CostTable((), {(): cost})


def total(tables: Iterable[CostTable], assignment: Assignment) -> float:
    return sum(table.at(assignment) for table in tables)


@dataclass(frozen=True, eq=False)
class Constraint:
    """The sum of `tables`, plus the largest sum among `cuts`, may not exceed `limit`."""

    tables: tuple[CostTable, ...]
    limit: float
    cuts: tuple[tuple[CostTable, ...], ...] = ()

    def peak(self, assignment: Assignment) -> float:
        return max((total(cut, assignment) for cut in self.cuts), default=0)

    def at(self, assignment: Assignment) -> float:
        return total(self.tables, assignment) + self.peak(assignment)


@dataclass(frozen=True, eq=False)
class Problem:
    """Pick one option per variable so that every row holds and the summed score is least."""

    scores: Mapping[str, Mapping[int, float]]
    rows: tuple[Constraint, ...] = ()
    forbidden: tuple[Assignment, ...] = ()  # options that may not all be picked
    gap: float = 0  # the share of the score by which an answer may miss the best


@dataclass(frozen=True)
class Solution:
    """The status "unknown" means that time ran out before anything was found or ruled out."""

    status: Literal["optimal", "feasible", "infeasible", "unknown"]
    assignment: Assignment | None = None


class Clock:
    """The solver time that is left, shared by several solves."""

    def __init__(self, seconds: float | None) -> None:
        self.left = math.inf if seconds is None else seconds
