"""How closely a quantized model follows the float one."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Fidelity:
    """Measured by running the whole quantized model on `samples` samples.

    loss: the mean KL(float || quantized) if `loss_name` is "kl"; the squared error over the float
        output's square if it is "mse"; their sum over several outputs.
    agreement: the share of equal top classes, or for "mse" the mean cosine similarity.
    metric: what `evaluate` returned, or else top-1 accuracy if the data has class labels.
    float_metric: the float model's top-1 accuracy on the same labels, where `metric` is that too.
    held_out: False only if there were too few samples to keep any from calibration.
    """

    loss: float
    agreement: float
    samples: int
    metric: float | None = None
    float_metric: float | None = None
    loss_name: str = "kl"
    held_out: bool = True
