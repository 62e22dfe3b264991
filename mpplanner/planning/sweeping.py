"""Plans along one budget, from one calibration and one scoring."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from mpplanner._util import cautions, units
from mpplanner.errors import DataError, InfeasibleBudgetError
from mpplanner.hardware.choices import Widths
from mpplanner.planning.accuracy import Drop, floor_judgement
from mpplanner.planning.context import SearchContext
from mpplanner.planning.outcome import Outcome
from mpplanner.planning.pipeline import ScoredModel
from mpplanner.planning.solver.feasibility import TooCloseError, minimum
from mpplanner.planning.solver.formulation import Domain, merged
from mpplanner.planning.solver.goal import Goal
from mpplanner.resources.meter import Meter
from mpplanner.resources.pruning import Programs
from mpplanner.resources.utilization import METRICS, RUTarget, amounts
from mpplanner.simulation.data.real_labels import are_binary, stacked
from mpplanner.simulation.data.samples import FEWEST_SAMPLES

_REFINEMENTS = 3
_ROOM = 2**14  # bytes, for the conversions in a small model
Point = tuple[float, Outcome]  # a budget on the swept metric, and its plan


class Sweep:
    """A solver for each budget that can be met. This needs shapes only."""

    def __init__(self, meter: Meter, metric: RUTarget, goal_at: Callable[[float], Goal]) -> None:
        self.meter, self.metric, self._goal_at = meter, metric, goal_at
        self.goals: dict[float, Goal] = {}

    def spaced(self, count: int) -> list[float]:
        """Budgets in even ratios, from the least that can be reached to what base widths use."""
        least = amounts(minimum(self.meter))[self.metric]
        most = max(least, self.meter.base.amount(self.metric))
        between = np.geomspace(least or 1, most or 1, count)[1:-1]
        return sorted({least, most, *map(self._rounded, between)} if count > 1 else {most})

    def add(self, budgets: Sequence[float]) -> None:
        """Budgets that cannot be met are left out, unless none can."""
        for budget in sorted(set(budgets)):
            try:
                self.goals[budget] = self._goal_at(budget)
            except (InfeasibleBudgetError, TooCloseError):
                if budget == max(budgets) and not self.goals:
                    raise

    def judged_by(self, programs: Programs) -> Sweep:
        def goal_at(budget: float) -> Goal:
            return (self.goals.get(budget) or self._goal_at(budget)).judged_by(programs)

        judged = Sweep(self.meter, self.metric, goal_at)
        judged.add(list(self.goals))
        return judged

    @property
    def domain(self) -> Domain:
        return merged([goal.domain for goal in self.goals.values()])

    @property
    def ram_excess(self) -> float:
        return self.goals[max(self.goals)].ram_excess

    def make_room(self, scored: ScoredModel, ceiling: float) -> None:
        """Raise the largest budget on weights, if tensors need widening and that takes flash."""
        top = max(self.goals)
        roomy = min(2 * top + _ROOM, ceiling)
        if self.metric is not RUTarget.WEIGHTS or roomy <= top:
            return
        goal = self._goal_at(roomy)
        widths = scored.opened(goal.solver).best(scored.sensitivities.scores()).widths
        if scored.widens and (used := goal.meter.measure(widths).amount(self.metric)) > top:
            del self.goals[top]
            self.goals[used] = goal

    def measure(self, scored: ScoredModel, budgets: Sequence[float]) -> list[Point]:
        """One point for each distinct plan, under the smallest budget that gives it."""
        distinct = {}
        for budget in sorted(budgets, reverse=True):
            solver = scored.opened(self.goals[budget].solver)
            chosen = solver.best(scored.sensitivities.scores())
            distinct[self._identity(budget, chosen.widths)] = (budget, solver, chosen)
        kept, solvers, plans = zip(*distinct.values(), strict=True)
        outcomes = map(scored.refined, scored.outcomes(plans), solvers)
        return sorted(zip(kept, outcomes, strict=True), key=self._used)

    def smallest_within(self, scored: ScoredModel, points: list[Point], drop: Drop) -> int | None:
        """The index of the smallest undamaged point within `drop`. Bisection adds to `points`."""
        by_user = scored.float_metric()

        def first_within() -> int | None:
            points[:] = [
                (budget, replace(x, fidelity=drop.binding(x.fidelity, by_user)))
                for budget, x in points
            ]
            sound = (not x.fidelity.damaged and floor_judgement(x.fidelity)[0] for _, x in points)
            return next((index for index, is_sound in enumerate(sound) if is_sound), None)

        for _ in range(_REFINEMENTS):
            if index := first_within():
                between = self._rounded((points[index - 1][0] + self._used(points[index])) / 2)
                domain = self.domain
                self.add([between])
                if between in self.goals and self.domain == domain:
                    self._insert(points, self.measure(scored, [between])[0])
        return first_within()

    def _insert(self, points: list[Point], new: Point) -> None:
        known, own = (
            [self._identity(b, x.widths) for b, x in points],
            self._identity(new[0], new[1].widths),
        )
        same = known.index(own) if own in known else None
        points[slice(0, 0) if same is None else slice(same, same + 1)] = [new]
        points.sort(key=self._used)

    def _identity(self, budget: float, widths: Widths) -> Hashable:
        """The same widths make another plan if other layers run row by row."""
        stretches = self.goals[budget].meter.measure(widths).model.stretches
        return frozenset(widths.items()), stretches

    def _used(self, point: Point) -> float:
        return self.goals[point[0]].meter.measure(point[1].widths).amount(self.metric)

    def _rounded(self, amount: float) -> float:
        return float(amount) if METRICS[self.metric].unit is units.SECONDS else int(amount)


def check_labelled(context: SearchContext, drop: Drop) -> None:
    labels, reals = context.samples.held_out.labels, stacked(context.samples.held_out.real_labels)
    if unusable := context.samples.unusable:
        raise DataError(f"max_drop needs a metric, and the labels give none. {unusable.cause}")
    is_accuracy = reals is None or are_binary(reals)
    if is_accuracy:
        drop.check_for_accuracy()
    if reals is None and None in labels:
        raise DataError(
            "max_drop needs a metric. Give labels with the data (y in an .npz, class "
            "subfolders, a table's --label-column, or the last item of each batch), or pass "
            "evaluate= (--metric)."
        )
    if reals is None and not any(head.class_axis for head in context.heads):
        raise DataError(
            "max_drop needs a metric, and no output is known to hold class scores. If one does, "
            "give loss='kl' (--loss kl). Otherwise pass evaluate= (--metric)."
        )
    kinds = len(set(labels) if reals is None else np.unique(reals, axis=0))
    if not context.samples.is_held_out or len(labels) < FEWEST_SAMPLES or kinds == 1:
        raise DataError(
            f"max_drop cannot be judged on {context.samples.different} different sample(s), with "
            f"{kinds} different label(s) in the quarter that is held out. Give at least "
            f"{4 * FEWEST_SAMPLES}, each once and from every class, or pass evaluate= (--metric)."
        )
    if is_accuracy and 0 < drop.amount < 1 / len(labels):
        cautions.warn(
            f"max_drop is judged on {len(labels)} held-out samples, so a drop of {drop} is less "
            f"than one answer and can pass unseen. Give {4 * math.ceil(1 / drop.amount):,} or more."
        )
