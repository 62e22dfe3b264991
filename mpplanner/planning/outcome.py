"""What a search finds for one budget."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch

from mpplanner.hardware.choices import Widths
from mpplanner.planning.fidelity.measuring import HeldOut
from mpplanner.planning.fidelity.result import Explanation, Fidelity
from mpplanner.planning.solver.formulation import Scores
from mpplanner.simulation.quant.grid import Quantization

Status = Literal["optimal", "feasible"]
Evaluate = Callable[[torch.nn.Module], float]


@dataclass(frozen=True, eq=False)
class Outcome:
    widths: Widths
    status: Status
    quantization: Quantization
    fidelity: Fidelity
    scores: Scores  # of the choices that were open; they rank widths, and do not predict loss
    held_out: HeldOut | None = None  # what `fidelity` was measured with; no file keeps it
    explanation: Explanation = field(default_factory=Explanation)
    warnings: tuple[str, ...] = ()
    evaluate: Evaluate | None = None  # if it sets a floor; no file keeps it
