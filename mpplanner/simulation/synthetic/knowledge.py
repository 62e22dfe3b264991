"""What a model holds about the data that it was trained or calibrated on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mpplanner.simulation.data.preprocessing import Normalization


@dataclass(frozen=True)
class NormStatistics:
    """Of each channel of a batch norm's result, along the tensor's axis 1."""

    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class Knowledge:
    """By the names of the float graph's tensors."""

    moments: Mapping[str, NormStatistics] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of a quantized file
    pixels: Normalization | None = None  # the preprocessing that the model declares
