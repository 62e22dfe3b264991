"""The few plans that are worth running whole. Summed scores only rank them roughly."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mpplanner.hardware.choices import WeightChoice, Widths
from mpplanner.hardware.ruling import nearest_base
from mpplanner.planning.scoring.scores import Sensitivities
from mpplanner.planning.solver.feasibility import keeps
from mpplanner.planning.solver.formulation import Scores
from mpplanner.planning.solver.solving import Chosen, Solver

# A uniform plan with so many times the solver's score is not worth a run, or not a long one.
_HOPELESS, _UNLIKELY = 2.0, 1.2


def choose_finalists(
    solver: Solver, sensitivities: Sensitivities, count: int, seed: int, is_brief: bool = False
) -> list[Chosen]:
    """The optimum, the optima for reweighted scoring samples, and the best uniform widths."""
    if not solver.formulation.variables:
        return [Chosen(solver.fallback_widths, True)]
    scores = sensitivities.scores()
    first = solver.best(scores)
    finalists = {_key(first.widths): first}
    shuffler = np.random.default_rng(seed)
    for _ in range(2 * (count - 1)):
        if len(finalists) < count and first.optimal:
            other = solver.best(
                sensitivities.scores(shuffler.exponential(size=sensitivities.samples))
            )
            if other.optimal:
                finalists.setdefault(_key(other.widths), other)
    even = () if solver.formulation.coded else _uniform(solver)
    uniform = min(even, key=lambda widths: _sum(scores, widths), default=None)
    most = (_UNLIKELY if is_brief else _HOPELESS) * _sum(scores, first.widths)
    if uniform is not None and _sum(scores, uniform) <= most:
        finalists.setdefault(_key(uniform), Chosen(uniform, first.optimal))
    return list(finalists.values())


def _uniform(solver: Solver) -> Iterator[Widths]:
    """Each plan that fits with one width for all weights and one for all activations."""
    candidates, domain = solver.formulation.candidates, solver.formulation.domain
    is_weight = {name: isinstance(c, WeightChoice) for name, c in candidates.choices.items()}
    open_to = [
        sorted({bits for name in domain if is_weight[name] == kind for bits in domain[name]}) or [8]
        for kind in (False, True)
    ]
    for activation in open_to[False]:
        for weight in open_to[True]:
            widths = {
                name: nearest_base(weight if is_weight[name] else activation, options)
                for name, options in domain.items()
            }
            if keeps(candidates, solver.limits, widths):
                yield widths


def _sum(scores: Scores, widths: Widths) -> float:
    summed = sum(options[widths[name]] for name, options in scores.items())
    return summed if np.isfinite(summed) else np.inf


def _key(widths: Widths) -> frozenset[tuple[str, int]]:
    return frozenset(widths.items())
