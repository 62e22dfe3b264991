"""Calibrate, round, score, solve, check and measure."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch

from mpplanner.errors import ArgumentError
from mpplanner.hardware.choices import Widths
from mpplanner.quant.grid import Quantization
from mpplanner.quant.modules import QuantizedModel
from mpplanner.search.assembly import assemble
from mpplanner.search.calibration import calibrate
from mpplanner.search.fidelity import Fidelity
from mpplanner.search.finalists import choose_finalists
from mpplanner.search.formulation import Scores
from mpplanner.search.job import Job
from mpplanner.search.measuring import measure
from mpplanner.search.scores import measure_sensitivities
from mpplanner.search.solving import Chosen, Solver

Evaluate = Callable[[torch.nn.Module], float]


@dataclass(frozen=True, eq=False)
class Outcome:
    widths: Widths
    status: Literal["optimal", "feasible"]
    quantization: Quantization
    fidelity: Fidelity
    scores: Scores  # of the choices that were open; they rank widths, and do not predict loss


def run_search(job: Job, solver: Solver, evaluate: Evaluate | None) -> Outcome:
    variables = solver.formulation.variables
    with torch.inference_mode(False), torch.no_grad():
        options = calibrate(job, solver.formulation.domain)
        scores: Scores = {}
        finalists = [Chosen(solver.witness, True)]
        if variables:
            sensitivities = measure_sensitivities(job, options, variables)
            scores = sensitivities.scores()
            finalists = choose_finalists(solver, sensitivities, job.effort.finalists, job.seed)
        quantizations = [assemble(job, options, chosen.widths) for chosen in finalists]
        models = [QuantizedModel(job.program, job.signature, each) for each in quantizations]
        fidelities = measure(job, models)
    if evaluate is not None:
        fidelities = [
            replace(fidelity, metric=_users_metric(evaluate, model), float_metric=None)
            for fidelity, model in zip(fidelities, models, strict=True)
        ]
    outcomes = [
        Outcome(chosen.widths, "optimal" if chosen.optimal else "feasible", values, found, scores)
        for chosen, values, found in zip(finalists, quantizations, fidelities, strict=True)
    ]
    return min(outcomes, key=lambda outcome: _rank(outcome.fidelity, evaluate is not None))


def _users_metric(evaluate: Evaluate, model: torch.nn.Module) -> float:
    result = evaluate(model)
    try:
        return float(result)
    except (TypeError, ValueError):
        raise ArgumentError(f"evaluate must return one number, not {result!r}.") from None


def _rank(fidelity: Fidelity, by_metric: bool) -> tuple[float, float]:
    """Accuracy on a few labels is too coarse to choose by; the user's own metric decides."""
    metric = fidelity.metric if by_metric and fidelity.metric is not None else 0.0
    return (math.inf if math.isnan(metric) else -metric, fidelity.loss)
