"""How closely a quantized model follows the float one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

EXACT = "exact"


@dataclass(frozen=True)
class Fidelity:
    """Measured by running the whole quantized model on `samples` samples. See docs/fidelity.md.

    loss: the mean KL(float || quantized) if `loss_name` is "kl"; each channel's squared error over
        its variance if it is "mse"; their sum if it is "kl+mse", and over several outputs.
    agreement: the share of equal top classes or, for other values, the share of the worst
        channel's variance that is kept. Of several outputs, the lowest.
    metric: what `evaluate` returned, or else top-1 accuracy if the data has class labels.
    float_metric: the float model's top-1 accuracy on the same labels, where `metric` is that too.
        Under `max_drop`, it may also be what `evaluate` gave the float model.
    evaluated: whether `metric` is from `evaluate`.
    rmse, float_rmse: if the labels are real values, the RMS error in each of their columns.
    max_drop: how much worse than the float model's the metric, or else that error, may be.
    held_out: False only if there were too few samples to keep any from calibration.
    outputs: for each output, the RMS difference from float over the float output's spread, in its
        worst channel.
    damaged: the outputs that are too far from float to be used, the worst first.
    synthetic: the samples were made up, so the figures say nothing sure about real inputs.
    data: how the samples were cut from files or made up; empty if they were given as they are.

    If `loss_name` is "exact", the plan keeps the codes and scales of a quantized source. No sample
    was run, the figures are against that source, and nothing is known of the float model.
    """

    loss: float
    agreement: float
    samples: int
    metric: float | None = None
    float_metric: float | None = None
    loss_name: str = "kl"
    held_out: bool = True
    outputs: dict[str, float] = field(default_factory=dict, hash=False)
    damaged: list[str] = field(default_factory=list, hash=False)
    evaluated: bool = False
    rmse: list[float] | None = field(default=None, hash=False)
    float_rmse: list[float] | None = field(default=None, hash=False)
    max_drop: str | None = None
    synthetic: bool = False
    data: str = ""

    @property
    def worst_output(self) -> str | None:
        """None in an exact plan, and in one that was saved without each output's error."""
        if self.loss_name == EXACT:
            return None
        ranked = self.damaged or sorted(self.outputs, key=lambda name: -self.outputs[name])
        return next(iter(ranked), None)


@dataclass(frozen=True)
class Cause:
    tensor: str
    kind: Literal["weight", "activation"]
    bits: float  # a fraction for coded weights
    share: float  # of the worst output's squared error, by the gradients


@dataclass(frozen=True)
class Explanation:
    """Why a plan's worst output errs.

    wider: widths that would remove most of the error; empty if the target has none that do.
    error_after: the worst output's error with those tensors wider, if that was measured.
    """

    causes: tuple[Cause, ...] = ()
    wider: dict[str, int] = field(default_factory=dict, hash=False)
    error_after: float | None = None
