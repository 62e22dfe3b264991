"""Which of several measured plans is best."""

from __future__ import annotations

import math

import torch

from mpplanner.planning.fidelity.measuring import HeldOut
from mpplanner.planning.fidelity.result import Fidelity
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.quant.grid import Quantization

Measured = tuple[Quantization, Fidelity]

_SPREAD = 2.0  # of one sample's difference in KL, over the mean KL


def rank(fidelity: Fidelity) -> tuple[float, float]:
    """Lower is better. Accuracy on a few labels is too coarse to choose by; the user's own metric
    is not."""
    metric = fidelity.metric if fidelity.evaluated and fidelity.metric is not None else 0.0
    return (math.inf if math.isnan(metric) else -metric, fidelity.loss)


def is_better(held_out: HeldOut, refit: Measured, plan: Measured) -> bool:
    """By the user's metric, or by the held-out loss. Most of a KL comes from a few doubtful
    samples, so within its noise the class scores' squared error decides: all samples show that."""
    new, old = refit[1], plan[1]
    if rank(new)[0] != rank(old)[0]:
        return rank(new) < rank(old)
    if bool(new.damaged) != bool(old.damaged):
        return not new.damaged
    luck = 1 + _SPREAD / new.samples**0.5
    is_near = old.loss / luck < new.loss < old.loss * luck
    if is_near and all(head.class_axis for head in held_out.heads):
        return _squared_error(held_out, refit[0]) < _squared_error(held_out, plan[0])
    return new.loss < old.loss


def _squared_error(held_out: HeldOut, quantization: Quantization) -> float:
    """Less what all classes share, which no softmax feels."""
    model, summed = CodedModel(held_out.program, quantization), torch.zeros(())
    for stacks, exact in held_out.exact.of(held_out.store):
        found = model.run(stacks, list(exact))
        for head in held_out.heads:
            errors = (found[head.tensor] - exact[head.tensor]).nan_to_num(0, 0, 0)
            summed = summed + errors.var(head.class_axis).sum()
    return float(summed)
